"""Whether the fast path reproduces a model. If it does not, the plain path runs it."""

import logging
from typing import Any

import torch
from torch import Tensor

from solver.engine.decoders import Decoder, LlamaDecoder, is_plain_llama
from solver.engine.fast import FastBatcher
from solver.engine.kernel_check import pick_kernels
from solver.engine.memory import is_out_of_memory
from solver.engine.sequence import Sequence
from solver.errors import first_line

log = logging.getLogger("dualtrack")

# Their frequencies depend on the longest sequence of the pass.
_LENGTH_DEPENDENT_ROPE = ("dynamic", "longrope")


@torch.inference_mode()
def fast_decoder(model: Any) -> Decoder | None:
    """The fastest decoder that agrees with the stock model. If none does, the log says why."""
    if not (reason := _unsupported_feature(model.config)):
        kernels = pick_kernels(model)
        trial = _trial(model)
        stock = model(torch.tensor([trial], device=model.device), use_cache=False).logits[0, -1]
        for kind in (LlamaDecoder, Decoder) if is_plain_llama(model) else (Decoder,):
            if not (reason := _mismatch(decoder := kind(model, kernels), trial, stock.float())):
                return decoder
            if kind is LlamaDecoder:
                log.warning("%s runs its slower stock forward pass: %s", model.name_or_path, reason)
    report_plain(model, reason)
    return None


def report_plain(model: Any, reason: str | None) -> None:
    log.warning("%s runs on the slower plain engine: %s", model.name_or_path, reason)


def _unsupported_feature(config: Any) -> str | None:
    """What a short trial cannot show."""
    layers = set(getattr(config, "layer_types", None) or ())
    window = getattr(config, "sliding_window", None)
    if other := layers - {"full_attention"}:
        return f"it has {', '.join(sorted(other))} layers"
    if not layers and window and window < config.max_position_embeddings:
        return "it has sliding-window attention"
    if getattr(config, "attn_logit_softcapping", None):
        return "it soft-caps attention"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in _LENGTH_DEPENDENT_ROPE:
        return f"it has {rope['rope_type']} rotary scaling"
    return None


def _trial(model: Any) -> list[int]:
    """Ordinary tokens: special ones can magnify bfloat16's rounding past any tolerance."""
    first = min(1000, model.config.get_text_config().vocab_size // 2)
    return list(range(first, first + 6))


def _mismatch(decoder: Decoder, trial: list[int], stock: Tensor) -> str | None:
    """Compare a packed prefill and a decode step with the stock logits."""
    try:
        batcher = FastBatcher(decoder, capacity=64)
        batcher.add(Sequence(trial[::-1], 1))
        batcher.add(Sequence(trial[:-1], 1))
        batcher.step()
        batcher.add(Sequence(list(trial), 1))
        packed = batcher.forward(batcher.scheduler.schedule())[0]
        error = float((packed.float() - stock).norm() / stock.norm())
    except Exception as failure:
        if is_out_of_memory(failure):
            raise
        return f"packed attention fails on it ({first_line(failure)})"
    tolerance = 1e-3 if decoder.model.dtype == torch.float32 else 0.1
    return None if error <= tolerance else f"packed attention is off by {error:.1%} on it"
