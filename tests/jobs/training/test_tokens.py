"""The tokens that training sees are those that inference gives the engine."""

import asyncio

import pytest

from jobs.training.batches import fitting
from jobs.training.examples import Chain, NextStep, Rating
from jobs.training.solutions import gadget_chain
from jobs.training.tokens import NO_LOSS, tokenize
from solver.host import load_chat
from solver.local import LocalModel
from solver.models import Models
from solver.specs import Checkpoint
from solver.steps import Candidate
from solver.strategies import Calculator, DualTrack

QUESTION, STEP = "Ann has 2 boxes of 3 pens. How many pens?", "She has 2 * 3 = 6 pens."


class Parrot:
    """An engine that replies with the tokens that carry loss, if its prompt is an example's."""

    def __init__(self, examples):
        self.examples, self.prompts = examples, 0

    async def run(self, sequence):
        self.prompts += 1
        at = len(sequence.tokens)
        (example,) = (
            each
            for each in self.examples
            if (each.source.tolist(), each.tokens[:at].tolist())
            == (list(sequence.source), sequence.tokens)
        )
        for label in example.labels[at:].tolist():
            assert label != NO_LOSS, "inference needs a token that training does not teach"
            sequence.append(label)
            if sequence.choices:
                sequence.probabilities = tuple(float(label == each) for each in sequence.choices)
            if sequence.ended:
                return


def parroted(chat, examples, strategy):
    engine = Parrot([tokenize(chat, example) for example in examples])
    model = LocalModel(engine, chat, frozenset([chat.tokenizer.eos_token_id]))
    models = Models(model, model)
    return asyncio.run(strategy.solve(QUESTION, models)), models.calls, engine


def learned(chat, example):
    labels = tokenize(chat, example).labels
    return chat.tokenizer.decode(labels[labels != NO_LOSS])


@pytest.fixture(params=["tiny_folder", "smol_folder"])
def chat(request):
    return load_chat(Checkpoint(request.getfixturevalue(request.param)))


def test_dual_track_meets_exactly_the_training_prompts(chat):
    examples = [
        NextStep(QUESTION, [], f"STEP: {STEP}"),
        Rating(QUESTION, [], Candidate(STEP, ""), 4, 4, False, "It is right."),
        NextStep(QUESTION, [STEP], "FINAL_ANSWER: 6"),
    ]
    strategy = DualTrack(step_format="published", score_format="zero-shot", feedback="always")
    solution, calls, engine = parroted(chat, examples, strategy)
    assert (solution.steps, solution.output, engine.prompts) == ([STEP], "FINAL_ANSWER: 6", 4)
    assert (calls[0].score, calls[0].feedback) == (4, "It is right.")


def test_only_the_reply_carries_loss_and_a_score_teaches_no_end(chat):
    assert learned(chat, NextStep(QUESTION, [], "STEP: a")) == f"STEP: a{chat.tokenizer.eos_token}"
    assert learned(chat, Rating(QUESTION, [], Candidate(STEP, ""), 1, 4, False)) == "1"


@pytest.mark.parametrize("name", ["google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_calcformer_resumes_on_its_training_tokens_after_each_tool_output(name):
    chat = load_chat(Checkpoint(name, encoder_decoder="t5" in name))
    example = Chain(QUESTION, gadget_chain("2*3 = $<<2*3=6>>6.\nHalf: <<6/4=1.5>>1.5\n#### 1.5"))
    solution, _, engine = parroted(chat, [example], Calculator(gadget_format="zero-shot"))
    assert engine.prompts == 3
    assert "<output>3/2 = around 1.5</output>" in solution.output
    assert solution.output.endswith("<result>1.5</result>")
    assert "output" not in learned(chat, example)


def test_a_long_example_is_counted_and_never_cut(tiny_folder, caplog):
    chat = load_chat(Checkpoint(tiny_folder))
    short, long = NextStep("Q?", [], "STEP: a"), NextStep("Q?" * 50, [], "STEP: a")
    assert [kept for kept, _ in fitting([long, short], chat, 100, None, "training")] == [short]
    assert "Left out 1 of 2 training examples: over 100 tokens" in caplog.text
