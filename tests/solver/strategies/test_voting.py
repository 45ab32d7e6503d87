import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solver import extract_answer, grade, majority_vote
from solver.chat import Chat
from solver.engine import weights
from solver.grading import read_answer
from solver.local import LocalModel
from solver.model import Completion
from solver.models import Models
from solver.sharing import SharedCalls
from solver.strategies import Consensus, SelfConsistency
from solver.strategies.consensus import similarity_sums
from tests import tiny
from tests.scripted import outcomes, play


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("\\boxed{ 41 } then \\boxed{42}", "42"),
        ("\\boxed{\\frac{1}{2}} #### 3", "\\frac{1}{2}"),
        ("#### 1\n#### 18 ", "18"),
        ("It is 18.", None),
    ],
)
def test_extract_answer(text, answer):
    assert extract_answer(text) == answer


@pytest.mark.parametrize(
    ("answers", "winner"),
    [(["3", "5", "5", "3"], "3"), (["7", "18.00", "", "", "", "18"], "18.00"), ([""], None)],
)
def test_majority_vote(answers, winner):
    assert majority_vote([f"#### {answer}" for answer in answers]) == winner


class Chains:
    """Sample n is the n-th text, at one token a word."""

    def __init__(self, *texts):
        self.texts = texts

    async def generate(self, request):
        if request.prompt.prefix:
            return Completion("", " 99", "eos", 1, 1)
        words = self.texts[request.sample].split(" ")
        kept = words[: request.max_tokens]
        return Completion("", " ".join(kept), "eos" if kept == words else "length", 1, len(kept))


def chain(answer, length=3, word="so"):
    return " ".join([word] * length + [f"#### {answer}"])


def test_chains_are_read_as_leniently_as_cot():
    model = Chains("\\boxed{7}", "She pays $18.00.", "The answer is 18", "no idea")
    solution, _ = play(SelfConsistency(samples=4), model)
    assert solution.details["votes"] == {"18": 2, "7": 1}
    assert grade(solution.output, "18")


def test_a_budget_buys_few_whole_chains_rather_than_many_stubs():
    solution, calls = play(SelfConsistency(), Chains(*[chain(5, 118)] * 8), budget=420)
    assert (outcomes(calls), solution.stop_reason) == (["chain"] * 3, "budget")


def test_a_soft_budget_never_cuts_a_chain():
    _, calls = play(SelfConsistency(), Chains(*[chain(5, 200)] * 8), budget=300, soft_budget=True)
    assert outcomes(calls) == ["chain"] * 2


def test_when_no_chain_finishes_the_first_is_closed():
    solution, _ = play(SelfConsistency(), Chains(*[chain(5, 300)] * 8), budget=100)
    assert grade(solution.output, "99")


@pytest.mark.parametrize(
    ("answers", "drawn", "why"),
    [
        ("5555", 4, "consensus"),
        ("5553", 4, "consensus"),
        ("55335555", 8, "consensus"),  # 4 of 6 falls short of ⌈0.67 × 6⌉ = 5
        ("1234567895", 10, "max_samples"),
    ],
)
def test_consensus_stops_by_its_rule(answers, drawn, why):
    solution, _ = play(Consensus(), Chains(*map(chain, answers)))
    assert (solution.details["chains"], solution.stop_reason) == (drawn, why)
    assert grade(solution.output, "5")


def test_a_tie_goes_to_strength_then_to_fewer_tokens_and_the_shortest_chain_is_reported():
    strategy = Consensus(max_samples=4, prune=False)
    unlike, alike = [chain(1, 3, "aa"), chain(1, 3, "bb")], [chain(2, 9), chain(2, 8)]
    assert play(strategy, Chains(*unlike, *alike))[0].output == chain(2, 8)
    longer = [chain(2, 9, "cc"), chain(2, 8, "dd")]
    assert grade(play(strategy, Chains(*longer, *unlike))[0].output, "1")


def test_only_similarities_above_the_threshold_count():
    texts = ["add the red apples", "add the red apples", "the train leaves at noon from there"]
    assert similarity_sums(texts, 0.22, 2500) == [1, 1, 0]
    assert similarity_sums(texts, 0, 2500)[2] > 0


def test_a_chain_that_cannot_matter_is_pruned_mid_generation():
    solution, calls = play(Consensus(), Chains(chain(5), chain(9, 400), chain(5), chain(5)))
    assert outcomes(calls) == ["chain", "pruned", "chain", "chain"]
    assert (calls[1].completion.generated_tokens, solution.details["pruned"]) == (16, 1)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 70)), min_size=10, max_size=10))
def test_pruning_saves_tokens_and_never_changes_the_answer(chains):
    model = Chains(*(chain(*each) for each in chains))
    pruned, whole = (play(Consensus(prune=prune), model) for prune in (True, False))
    assert read_answer(pruned[0].output) == read_answer(whole[0].output)
    spent = [sum(call.completion.generated_tokens for call in run[1]) for run in (pruned, whole)]
    assert spent[0] <= spent[1]


@pytest.mark.parametrize("order", [1, -1])
def test_both_strategies_draw_the_same_chains_from_one_prompt_and_pay_once(order):
    engine = weights.prepare(tiny.model(), {}).engine(4096)
    shared = SharedCalls(LocalModel(engine, Chat(tiny.tokenizer()), frozenset([2])))
    runs = [
        (SelfConsistency(max_tokens=40), Models(shared)),
        (Consensus(max_tokens=40, max_samples=8), Models(shared)),
    ]

    async def together():
        await asyncio.gather(*(each.solve("Why?", models) for each, models in runs[::order]))

    asyncio.run(together())
    voted, agreed = ([c for c in models.calls if not c.request.prompt.prefix] for _, models in runs)
    assert len({call.text for call in voted}) == 8
    assert all(a.text.startswith(b.text) for a, b in zip(voted, agreed, strict=False))
    assert engine.batcher.generated == sum(c.completion.generated_tokens for c in runs[0][1].calls)
    assert engine.batcher.scheduler.cache.stored < 2 * voted[0].completion.prompt_tokens
