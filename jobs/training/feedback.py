"""Keep an Evaluator's feedback alive when its examples have only scores.

The base model explains a share of the scores, and the adapter rehearses those sentences.
"""

import logging
import math
from hashlib import sha256

from cluster.backlog import Problem
from cluster.folder import joined
from jobs.config import load_config
from jobs.evaluation import Evaluation
from jobs.training.examples import Rating
from jobs.training.recipe import Recipe
from solver.surveys.scoring import ExplainScore

log = logging.getLogger("dualtrack")

MAX_SENTENCES = 2048


def with_feedback(ratings: list[Rating], recipe: Recipe, digest: str) -> list[Rating]:
    """`ratings` are shuffled. The sentences are a run inside `out`, so a resume finds them."""
    wanted = min(MAX_SENTENCES, math.ceil(len(ratings) * recipe.feedback_share))
    wanted -= sum(bool(rating.feedback) for rating in ratings)
    if wanted <= 0:
        return ratings
    bare = [at for at, rating in enumerate(ratings) if not rating.feedback]
    problems = [
        Problem(str(at), _question(ratings[at])) for at in bare[:: len(bare) // wanted][:wanted]
    ]
    log.info("The base model writes feedback for %d examples, to be rehearsed", len(problems))
    options = {
        "strategy": "survey-feedback",
        "model": [recipe.model],
        "top_score": ratings[0].top_score,
        "quantization": "nf4" if recipe.quantization == "nf4" else "none",
        "device": recipe.device,
        "dtype": recipe.dtype,
        "start_timeout": recipe.start_timeout,
        "out": joined(recipe.out, f"feedback-{sha256(digest.encode()).hexdigest()[:8]}"),
    }
    evaluation = Evaluation(load_config(None, options), problems)
    evaluation.run()
    rows = evaluation.results(["experiment", "problem_id", "output"])
    written = dict(zip(map(int, rows["problem_id"]), rows["output"], strict=True))
    return [r._replace(feedback=written.get(at, r.feedback)) for at, r in enumerate(ratings)]


def _question(rating: Rating) -> str:
    steps = [*rating.steps, rating.candidate.text]
    return ExplainScore.question(rating.question, steps, rating.score)
