"""Run sequences through a batcher, and through transformers' own `generate`."""

import copy
import random

import torch
from peft import PeftModel

from solver.engine.sequence import Sequence
from tests import tiny

NEW_TOKENS = 10


def family_of_prompts(seed=0, count=7):
    """A long shared head, tails of all sizes, an exact repeat, and one that shares nothing."""
    rng = random.Random(seed)

    def tokens(length):
        return [rng.randrange(3, 90) for _ in range(length)]

    head = tokens(60)
    prompts = [head + tokens(length) for length in (0, 1, 4, 9, 30, 55, 2)[:count]]
    return [*prompts, list(prompts[-1]), tokens(3)]


def generate(model, prompt, new_tokens=NEW_TOKENS):
    ids = torch.tensor([prompt], device=model.device)
    output = model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=new_tokens,
        eos_token_id=[0],
        pad_token_id=0,
    )
    return output[0, len(prompt) :].tolist()


def greedy(prompt, adapter=None, **options):
    return Sequence(list(prompt), NEW_TOKENS, adapter, ends_with=lambda t: t == 0, **options)


def finish(batcher, sequences):
    for sequence in sequences:
        batcher.add(sequence)
    left = len(sequences)
    while left:
        left -= len(batcher.step())
    return [sequence.output for sequence in sequences]


def adapted(base, folder, **options):
    """Two saved adapters, and for each name what peft makes of it."""
    adapters, references = {}, {None: copy.deepcopy(base)}
    for seed, name in enumerate(("decomposer", "evaluator")):
        adapters[name] = tiny.save_adapter(folder / name, copy.deepcopy(base), seed, **options)
        references[name] = PeftModel.from_pretrained(copy.deepcopy(base), folder / name)
    return adapters, references
