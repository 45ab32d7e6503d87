"""Logistic regression on hidden states, with its penalty chosen on held-out problems."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from jobs.training.examples import is_held_out
from solver.errors import UserError

_HELD_OUT = 0.2
_INVERSE_PENALTIES = np.geomspace(1e-5, 1e-1, 9)
# A verdict is about the whole solution, whose early steps may be sound. But a fit to the mean
# state alone is poor at single steps.
_STEP_WEIGHT = 0.1


class Example(NamedTuple):
    question: str
    states: NDArray[np.float32]  # a row for each step that the verdict covers
    is_right: bool


class Fitted(NamedTuple):
    weights: NDArray[np.float64]
    bias: float

    def value(self, example: Example) -> float:
        """As `adaptive` values a chain."""
        return float(expit(example.states @ self.weights + self.bias).mean())


class _Regression:
    def __init__(self, examples: list[Example]) -> None:
        rows = [(each.states.mean(0), each.is_right, 1.0) for each in examples]
        for _, states, is_right in examples:
            rows += [(state, is_right, _STEP_WEIGHT) for state in states if len(states) > 1]
        self._x, self._right, self._weights = map(np.array, zip(*rows, strict=True))
        self._mean, self._scale = self._x.mean(0), self._x.std(0) + 1e-6
        self._x -= self._mean
        self._x /= self._scale
        self._model = LogisticRegression(max_iter=1000, warm_start=True)

    def fit(self, inverse_penalty: float) -> Fitted:
        model = self._model.set_params(C=inverse_penalty).fit(self._x, self._right, self._weights)
        weights = model.coef_[0] / self._scale
        return Fitted(weights, float(model.intercept_[0] - weights @ self._mean))


def fit(examples: list[Example]) -> tuple[Fitted, dict[str, Any]]:
    """The fit to all examples, and the facts of how it came about."""
    fitting: list[Example] = []
    held: list[Example] = []
    for each in examples:
        # Salted, since rated examples lack exactly the problems that the plain hash holds out.
        (held if is_held_out(f"probe {each.question}", _HELD_OUT) else fitting).append(each)
    if any(len({each.is_right for each in side}) < 2 for side in (fitting, held)):
        right = sum(each.is_right for each in examples)
        raise UserError(
            f"{right} right and {len(examples) - right} wrong examples are too few to fit and "
            "check a probe; take more problems, or a model that solves more"
        )
    inverse_penalty, auc = _tune(_Regression(fitting), held)
    return _Regression(examples).fit(inverse_penalty), {
        "problems": len({each.question for each in examples}),
        "states": sum(len(each.states) for each in examples),
        "C": inverse_penalty,
        "auc": round(auc, 4),
    }


def _tune(regression: _Regression, held: list[Example]) -> tuple[float, float]:
    """Ease the penalty for as long as that helps. Returns it, and the AUC that it reaches."""
    right = [each.is_right for each in held]
    least, best = np.inf, (0.0, 0.0)
    for inverse_penalty in _INVERSE_PENALTIES:
        fitted = regression.fit(inverse_penalty)
        # Averaging draws chances towards a half, which would flatter too weak a penalty.
        chances = [expit(each.states.mean(0) @ fitted.weights + fitted.bias) for each in held]
        if (loss := log_loss(right, chances)) > least:
            break
        auc = roc_auc_score(right, [fitted.value(each) for each in held])
        least, best = loss, (float(inverse_penalty), float(auc))
    return best
