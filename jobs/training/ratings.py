"""Balance rated steps and write them, without holding them all."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from jobs.training.examples import RATINGS, Rating, is_held_out
from jobs.training.files import ExampleFile
from solver.errors import UserError
from solver.steps import Candidate

log = logging.getLogger("dualtrack")

# Yields the same ratings each time it is called, and counts what it skips by reason.
Source = Callable[[Counter[str]], Iterator[Rating]]
_Class = tuple[bool, int]  # held out or not, and the score


class Labelling(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    top_score: Annotated[int, Field(ge=3, le=9)] = 4
    held_out: Annotated[float, Field(ge=0, le=1)] = 0.05
    balance: bool = True
    seed: NonNegativeInt = 0

    def rating(self, question: str, steps: list[str], candidate: Candidate, score: int) -> Rating:
        held_out = is_held_out(question, self.held_out)
        return Rating(question, list(steps), candidate, score, self.top_score, held_out)


def write_ratings(source: Source, labelling: Labelling, labelled_by: str, out: ExampleFile) -> None:
    skipped: Counter[str] = Counter()
    found = Counter((rating.held_out, rating.score) for rating in source(skipped))
    kept = _balanced(found) if labelling.balance else found
    skipped["step(s): surplus of their score, to balance the classes"] = (found - kept).total()
    for reason, count in sorted((+skipped).items()):
        log.info("Skipped %d %s", count, reason)
    if len({score for _, score in kept}) < 2:
        raise UserError(f"{kept.total()} step(s) were labelled, too few to hold two scores")
    chosen = _draw(source(Counter()), found, kept, random.Random(labelling.seed))
    count = out.write(RATINGS, (rating.row(labelled_by) for rating in chosen))
    log.info("%s: %d examples, labelled by %s", out.location, count, labelled_by)
    for held_out, name in enumerate(("Training", "Held out")):
        sizes = [f"{n} of score {score}" for (h, score), n in sorted(kept.items()) if h == held_out]
        log.info("%s: %s", name, ", ".join(sizes) or "none")


def _balanced(found: Counter[_Class]) -> Counter[_Class]:
    """On each side of the split, every score keeps as many as the rarest has."""
    return Counter(
        {key: min(n for other, n in found.items() if other[0] == key[0]) for key in found}
    )


def _draw(
    ratings: Iterator[Rating], found: Counter[_Class], kept: Counter[_Class], rng: random.Random
) -> Iterator[Rating]:
    """A uniform sample of each class in one pass (Knuth's selection sampling)."""
    left, wanted = found.copy(), kept.copy()
    for rating in ratings:
        key = rating.held_out, rating.score
        if rng.random() * left[key] < wanted[key]:
            wanted[key] -= 1
            yield rating
        left[key] -= 1
