import asyncio

import pytest
import torch

from solver import grade
from solver.engine import sampling, weights
from solver.errors import ProblemError
from solver.host import load_chat
from solver.local import LocalModel
from solver.model import Message, Prompt, Request
from solver.specs import Checkpoint
from solver.strategies import Calculator
from tests.scripted import play

FLAN = Checkpoint("google/flan-t5-small", encoder_decoder=True)


@pytest.fixture(scope="module")
def loaded():
    return weights.load(FLAN, {}, torch.device("cpu"), torch.float32, fast=True)


def local(loaded, chat):
    return LocalModel(loaded.engine(4096), chat, frozenset([chat.tokenizer.eos_token_id]))


def test_a_batch_with_different_prefixes_equals_generate(loaded):
    chat = load_chat(FLAN)
    cases = [("Translate to German: Good morning.", ""), ("Why is snow cold?", "Snow is cold as")]
    model, expected = local(loaded, chat), []
    for question, prefix in cases:
        start = [0, *chat.tokenizer.encode(prefix, add_special_tokens=False)]
        inputs = chat.tokenizer(question, return_tensors="pt")
        ids = loaded.model.generate(
            **inputs, decoder_input_ids=torch.tensor([start]), max_new_tokens=8
        )
        expected.append(tuple(ids[0, len(start) :].tolist()))

    async def together():
        requests = [Request(Prompt((Message("user", q),), prefix), 8) for q, prefix in cases]
        return await asyncio.gather(*map(model.generate, requests))

    assert [reply.tokens for reply in asyncio.run(together())] == expected
    with pytest.raises(ProblemError, match="encoder, which holds 512"):
        asyncio.run(model.generate(Request(Prompt((Message("user", "why " * 600),)), 8)))


@pytest.mark.parametrize("adds_angle", [False, True], ids=["flan-t5", "calcformer vocabulary"])
def test_the_tools_reply_enters_the_decoders_context(adds_angle, loaded, monkeypatch):
    chat = load_chat(FLAN)
    if adds_angle:
        chat.tokenizer.add_tokens(["<"])
        chat = type(chat)(chat.tokenizer)
    script = chat.encode('<gadget id="calculator">100/8</gadget>')
    script += chat.encode("So <result>12.5</result>")
    tokens, contexts, advance = iter(script), [], sampling.advance

    def steered(sequences, logits):
        logits[0, next(tokens)] = 1e9  # the untrained model would never make the call
        advance(sequences, logits)

    monkeypatch.setattr(sampling, "advance", steered)
    hook = loaded.model.decoder.register_forward_pre_hook(
        lambda _, args, kwargs: contexts.append(chat.decode(kwargs["input_ids"][0].tolist())),
        with_kwargs=True,
    )
    try:
        solution, (call,) = play(Calculator(), local(loaded, chat), question="Share 100 among 8.")
    finally:
        hook.remove()
    assert any("output>25/2 = around 12.5<" in context for context in contexts)
    assert "<output>25/2 = around 12.5</output>" in solution.output
    assert call.completion.generated_tokens == len(script)
    assert grade(solution.output, "12.5")
