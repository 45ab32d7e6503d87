import os
import shutil
from types import SimpleNamespace

import pytest
import torch

from benchmarks import contenders, race
from benchmarks.machine import RANDOM_8B, Subject, needed_flops
from benchmarks.workload import Call, fill, invent_shapes, read_shapes, with_short_scores

CPU = torch.device("cpu")


def short_problems():
    prompt = list(range(3, 60))
    return [[Call("decomposer", [*prompt, n], 3), Call("evaluator", prompt, 2)] for n in (60, 61)]


@pytest.mark.parametrize("name", ["dualtrack", "generate", "continuous-batching", "llama-server"])
def test_each_contender_writes_exactly_the_tokens_asked_for(name, tiny_folder):
    everyone = contenders.peers(on_gpu=False) | {"dualtrack": (contenders.dualtrack, [{}])}
    who, (settings, *_) = everyone[name]
    if name == "llama-server":
        if not (os.environ.get("DUALTRACK_GGUF") and shutil.which("llama-server")):
            pytest.skip("needs llama-server, and DUALTRACK_GGUF")
        settings |= {"gguf": os.environ["DUALTRACK_GGUF"], "at_once": 1}
    subject = Subject(tiny_folder, CPU, torch.float32)
    result = race._race(who, subject, settings, short_problems(), limit=300)  # raises otherwise
    assert result.seconds < 300
    assert bool(result.reused) == (name in ("dualtrack", "llama-server"))


def test_needed_work_counts_a_prefix_once_and_no_logits_for_a_prompt():
    sizes = {"hidden_size": 4, "intermediate_size": 8, "vocab_size": 10, "num_hidden_layers": 2}
    config = SimpleNamespace(**sizes, num_attention_heads=2, num_key_value_heads=1)
    calls = [Call("decomposer", [1, 2, 3], 2), Call("decomposer", [1, 2, 4], 1)]
    kv, rest, head, pair = 2 * 4 * 2, 2 * 4 * 4 + 3 * 4 * 8, 4 * 10, 2 * 4
    first_layer = 5 * (kv + rest) + (1 + 2 + 3 + 4 + 3) * pair
    last_layer = 5 * kv + 3 * rest + (3 + 4 + 3) * pair
    assert needed_flops(config, [calls]) == 2 * (first_layer + last_layer + 3 * head)


def test_the_random_model_has_as_many_weights_as_llama_8b():
    assert (
        Subject(RANDOM_8B, torch.device("meta"), torch.bfloat16).load().num_parameters()
        == 8_030_261_248
    )


@pytest.mark.parametrize("recorded", [True, False])
def test_our_protocol_scores_in_one_token_and_explains_only_rejections(recorded, public_data):
    shapes = read_shapes(public_data("workload.jsonl")) if recorded else invent_shapes(50, seed=1)
    short = with_short_scores(shapes)
    for shape, before, after in zip(shapes, fill(shapes, 0), fill(short, 0), strict=True):
        verdicts = [call["accepted"] for call in shape if call["role"] == "evaluator"]
        replies = [call.output_tokens for call in after if call.role == "evaluator"]
        assert len(replies) == len(verdicts) + verdicts.count(False)
        assert replies.count(1) >= len(verdicts)
        steps = [
            [(len(call.prompt), call.output_tokens) for call in calls if call.role == "decomposer"]
            for calls in (before, after)
        ]
        assert steps[0] == steps[1]
