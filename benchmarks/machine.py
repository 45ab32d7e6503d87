"""The model under test, the arithmetic that its calls need, and how fast the machine can do it."""

import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig

from benchmarks.workload import Call
from solver.engine.memory import head_dim, keep_freed_memory, kv_heads

RANDOM_8B = "llama-8b-shape"
_MEASURING_SECONDS = 6
_LLAMA_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131_072,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500_000.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}


@dataclass(frozen=True)
class Subject:
    name: str
    device: torch.device
    dtype: torch.dtype

    def config(self) -> Any:
        if self.name == RANDOM_8B:
            return LlamaConfig.from_dict(_LLAMA_8B)
        return AutoConfig.from_pretrained(self.name)

    def load(self) -> Any:
        if self.name == RANDOM_8B:
            with self.device:
                return AutoModelForCausalLM.from_config(self.config(), dtype=self.dtype).eval()
        return AutoModelForCausalLM.from_pretrained(
            self.name, dtype=self.dtype, device_map=self.device
        )


def needed_flops(config: Any, problems: list[list[Call]]) -> float:
    """The products that no engine can avoid, for a Llama-like model.

    A prefix counts once. A reply's last token is never fed back. Where no token is due, the last
    layer only makes keys and values, and there are no logits.
    """
    width, kv_width = (n * head_dim(config) for n in (config.num_attention_heads, kv_heads(config)))
    kv = 2 * config.hidden_size * kv_width
    rest = config.hidden_size * (2 * width + 3 * config.intermediate_size)
    seen: dict[tuple[int, int], int] = {}  # a trie of all prompts
    tokens = due = pairs = due_pairs = 0
    for call in (call for problem in problems for call in problem):
        node, before, length = -1, len(seen), len(call.prompt)
        for token in call.prompt:
            node = seen.setdefault((node, token), len(seen))
        end = length + call.output_tokens - 1
        fed = range(length - (len(seen) - before) + 1, end + 1)  # as lengths of context
        tokens, pairs = tokens + len(fed), pairs + sum(fed)
        due, due_pairs = due + call.output_tokens, due_pairs + sum(range(length, end + 1))
    inner = (config.num_hidden_layers - 1) * (tokens * (kv + rest) + 2 * width * pairs)
    last = tokens * kv + due * rest + 2 * width * due_pairs
    return float(2 * (inner + last + due * config.hidden_size * config.vocab_size))


@torch.inference_mode()
def matrix_rate(subject: Subject) -> float:
    """FLOP/s of a large product, at its best over some seconds, by torch's routines or ours."""
    rows, size = (8192, 8192) if subject.device.type == "cuda" else (768, 2048)
    where: dict[str, Any] = {"device": subject.device, "dtype": subject.dtype}
    x, linear = torch.randn(rows, size, **where), torch.nn.Linear(size, size, bias=False, **where)
    routines: list[torch.nn.Module] = [linear]
    if subject.device.type == "cpu":
        from solver.engine.cpu.linear import OneDnnLinear, PanelLinear

        keep_freed_memory()
        routines += [PanelLinear(linear)]
        routines += [OneDnnLinear(linear)] if torch.backends.mkldnn.is_available() else []
    best, end = math.inf, time.monotonic() + _MEASURING_SECONDS
    while time.monotonic() < end:
        best = min(best, *(_seconds(each, x) for each in routines))
    return 2 * rows * size * size / best


def _seconds(routine: torch.nn.Module, x: torch.Tensor) -> float:
    start = time.perf_counter()
    routine(x)[0, 0].item()  # which waits for a GPU
    return time.perf_counter() - start
