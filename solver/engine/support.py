"""Whether the fast path reproduces a model. If it does not, the plain path runs it."""

from typing import Any

import torch

from solver.engine.fast import FastBatcher
from solver.engine.memory import is_out_of_memory
from solver.engine.sequence import Sequence
from solver.errors import first_line

# Their frequencies depend on the longest sequence of the pass.
_LENGTH_DEPENDENT_ROPE = ("dynamic", "longrope")


def why_not_fast(model: Any) -> str | None:
    return _unsupported_feature(model.config) or _mismatch(model)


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


@torch.inference_mode()
def _mismatch(model: Any) -> str | None:
    """Compare a packed prefill and a decode step with the stock forward pass."""
    tokens = list(range(10, 22))
    stock = model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0, -1]
    try:
        batcher = FastBatcher(model, capacity=64)
        batcher.add(Sequence(tokens[::-1], 1))
        batcher.add(Sequence(tokens[:-1], 1))
        batcher.step()
        batcher.add(Sequence(tokens, 1))
        packed = batcher.forward(batcher.scheduler.schedule())[0]
        error = float((packed.float() - stock.float()).norm() / stock.float().norm())
    except Exception as failure:
        if is_out_of_memory(failure):
            raise
        return f"packed attention fails on it ({first_line(failure)})"
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
    return None if error <= tolerance else f"packed attention is off by {error:.1%} on it"
