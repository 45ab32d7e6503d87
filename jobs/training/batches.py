"""Which examples a training sees, and in what order."""

import logging
import math
import random
from collections.abc import Sequence
from itertools import islice

from jobs.training.recipe import Recipe
from jobs.training.tokens import Example, Tokens, tokenize
from solver.chat import Chat

log = logging.getLogger("dualtrack")

# No tokenizer packs this many characters into a token, so longer text need not be tokenized.
_CHARS_PER_TOKEN = 100


def fitting(
    examples: Sequence[Example], chat: Chat, limit: int, wanted: int | None, kind: str
) -> list[tuple[Example, Tokens]]:
    """The first `wanted` examples of at most `limit` tokens. None is ever cut."""
    kept: list[tuple[Example, Tokens]] = []
    too_long = 0
    for example in examples:
        if len(kept) == wanted:
            break
        plausible = len(str(example)) <= limit * _CHARS_PER_TOKEN
        if plausible and (tokens := tokenize(chat, example)).length <= limit:
            kept.append((example, tokens))
        else:
            too_long += 1
    if too_long:
        seen = too_long + len(kept)
        log.warning("Left out %d of %d %s examples: over %d tokens", too_long, seen, kind, limit)
    return kept


def training_order(examples: Sequence[Tokens], recipe: Recipe) -> list[int]:
    """Shuffled anew for each epoch. Sorting inside a batch spares its micro-batches padding."""
    total = recipe.steps * recipe.batch_size if recipe.steps else recipe.epochs * len(examples)
    rng, places = random.Random(recipe.seed), range(len(examples))
    epochs = range(math.ceil(total / len(examples)))
    shuffled = islice((at for _ in epochs for at in rng.sample(places, len(places))), total)
    order: list[int] = []
    while batch := list(islice(shuffled, recipe.batch_size)):
        order += sorted(batch, key=lambda at: -examples[at].length)
    return order
