import asyncio
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from solver.chat import Chat, Detokenizer
from solver.engine import weights
from solver.errors import ProblemError
from solver.local import LocalModel, end_tokens
from solver.model import Message, Prompt, Request
from solver.sharing import SharedCalls
from tests import tiny

PROMPT = Prompt((Message("system", "Be brief."), Message("user", "Hi")), "Score: ")


@pytest.fixture(scope="module")
def engine():
    return weights.prepare(tiny.model(), {}).engine(4096)


@pytest.fixture(scope="module")
def model(engine):
    return LocalModel(engine, Chat(tiny.tokenizer()), frozenset([2]))


@pytest.fixture(scope="module")
def smol_chat(smol_folder):
    return Chat(AutoTokenizer.from_pretrained(smol_folder))


@pytest.mark.parametrize("template", [tiny.TEMPLATE, None])
def test_a_prompt_has_one_bos(template):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template
    chat = Chat(tokenizer)
    assert chat.encode(chat.render(PROMPT)).count(tokenizer.bos_token_id) == 1


def test_a_template_without_a_system_role_still_gets_the_instructions():
    tokenizer = tiny.tokenizer()
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    tokenizer.chat_template = refusal + tiny.TEMPLATE
    assert "[user]Be brief.\n\nHi" in Chat(tokenizer).render(PROMPT)


def test_a_choice_works_whether_or_not_the_digit_takes_the_space():
    tokenizer = tiny.tokenizer()
    text, tokens = Chat(tokenizer).render_choice(PROMPT, ("0", "1"))
    assert (text[-2:], tokenizer.decode(tokens)) == (": ", "01")
    tokenizer.add_tokens([" 0", " 1"])
    text, tokens = Chat(tokenizer).render_choice(PROMPT, ("0", "1"))
    assert (text[-2:], tokenizer.decode(tokens)) == ("e:", " 0 1")


def test_every_end_token_counts():
    model = tiny.model()
    model.generation_config.eos_token_id = [7, 8]
    assert end_tokens(model, tiny.tokenizer()) == {2, 7, 8}


@given(text=st.text(st.sampled_from("a 7\n×é😀漢"), max_size=20))
def test_pieces_add_up_to_the_text(smol_chat, text):
    detokenizer = Detokenizer(smol_chat, smol_chat.encode("Start:"))
    assert "".join(map(detokenizer.push, smol_chat.encode(text))) == text


def test_a_reply_ends_before_its_stop_and_is_charged_for_it(model):
    request = Request(PROMPT, 12, temperature=1.0, seed=3)
    whole = asyncio.run(model.generate(request))
    stop = whole.text[5:7]
    stopped = asyncio.run(model.generate(replace(request, stops=(stop,))))
    assert (whole.finish_reason, stopped.finish_reason) == ("length", "stop")
    assert (stopped.text, stopped.generated_tokens) == (whole.text[:5], 7)
    assert stopped.cached_tokens == stopped.prompt_tokens


def test_a_prompt_past_the_context_fails_alone(model):
    with pytest.raises(ProblemError, match="context, which holds 4096"):
        asyncio.run(model.generate(Request(Prompt((Message("user", "x" * 5000),)), 1)))
    assert asyncio.run(model.generate(Request(PROMPT, 1))).generated_tokens == 1


def test_a_cap_past_the_context_only_matters_if_the_reply_reaches_it(model):
    reply = asyncio.run(model.generate(Request(PROMPT, 10**6, tuple("aeiou"), temperature=1.0)))
    assert reply.finish_reason != "length"


def test_a_template_that_opens_the_thinking_has_it_closed():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template += "<think>\n"
    assert Chat(tokenizer).render(Prompt(PROMPT.messages)).endswith("</think>\n\n")


@given(caps=st.lists(st.integers(1, 20), min_size=2, max_size=4), seed=st.integers(0, 50))
def test_shared_calls_equal_separate_ones_and_cost_only_the_longest(engine, model, caps, seed):
    requests = [Request(PROMPT, cap, tuple("\naeiou"), temperature=1.0, seed=seed) for cap in caps]

    async def ask(model):
        replies = await asyncio.gather(*map(model.generate, requests))
        return [replace(reply, cached_tokens=0) for reply in replies]

    separate = asyncio.run(ask(model))
    before = engine.batcher.generated
    assert asyncio.run(ask(SharedCalls(model))) == separate
    assert engine.batcher.generated - before == max(reply.generated_tokens for reply in separate)


def test_sharing_keeps_samples_apart(model):
    async def chains():
        shared = SharedCalls(model)
        requests = [Request(PROMPT, 10, temperature=1.0, sample=n) for n in range(5)]
        return [reply.text for reply in await asyncio.gather(*map(shared.generate, requests))]

    first = asyncio.run(chains())
    assert len(set(first)) == 5
    assert asyncio.run(chains()) == first
