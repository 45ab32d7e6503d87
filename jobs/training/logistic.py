"""Logistic regression on hidden states, with its penalty chosen on held-out problems."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from jobs.training.examples import is_held_out
from solver.errors import UserError

_HELD_OUT = 0.2
_INVERSE_PENALTIES = np.geomspace(1e-5, 1e-1, 9)


class Example(NamedTuple):
    question: str
    state: NDArray[np.float32]
    is_right: bool
    is_measured: bool  # whether it counts in the AUC


class Fitted(NamedTuple):
    weights: list[float]
    bias: float
    facts: dict[str, Any]


def fit(examples: list[Example]) -> Fitted:
    right = np.array([each.is_right for each in examples], bool)
    measured = np.array([each.is_measured for each in examples], bool)
    # Salted, since rated examples lack exactly the problems that the plain hash holds out.
    held = np.array([is_held_out(f"probe {e.question}", _HELD_OUT) for e in examples], bool)
    if any(len(set(right[side & measured])) < 2 for side in (held, ~held)):
        raise UserError(
            f"{right[measured].sum()} right and {(~right[measured]).sum()} wrong examples are too "
            "few to fit and check a probe; take more problems, or a model that solves more"
        )
    x = np.stack([each.state for each in examples])
    mean, scale = x.mean(0), x.std(0) + 1e-6
    x -= mean
    x /= scale
    inverse_penalty, auc = _tune((x[~held], right[~held]), (x[held], right[held]), measured[held])
    model = LogisticRegression(C=inverse_penalty, max_iter=1000).fit(x, right)
    weights = model.coef_[0] / scale
    problems = len({each.question for each in examples})
    facts = {"problems": problems, "states": len(x), "C": inverse_penalty, "auc": round(auc, 4)}
    return Fitted(weights.tolist(), float(model.intercept_[0] - weights @ mean), facts)


def _tune(
    fitting: tuple[Any, Any], held: tuple[Any, Any], measured: NDArray[np.bool_]
) -> tuple[float, float]:
    """Ease the penalty for as long as that helps. Returns it, and the AUC that it reaches."""
    model, (x, right) = LogisticRegression(max_iter=1000, warm_start=True), held
    least, best = np.inf, (0.0, 0.0)
    for inverse_penalty in _INVERSE_PENALTIES:
        chances = model.set_params(C=inverse_penalty).fit(*fitting).predict_proba(x)[:, 1]
        if (loss := log_loss(right, chances)) > least:
            break
        auc = roc_auc_score(right[measured], chances[measured])
        least, best = loss, (float(inverse_penalty), float(auc))
    return best
