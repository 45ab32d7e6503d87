"""Two ways to run a causal model over a packed pass: its own forward, and a leaner one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from solver.engine.kernels import Kernels
from solver.engine.layout import Layout
from solver.engine.lora import LoraRouter
from solver.engine.pool import KVPool
from solver.engine.taps import Taps

_IMPLEMENTATION = "dualtrack_packed"
_LLAMA_LIKE = ("llama", "mistral", "qwen2", "qwen3")


class _PooledAttention:
    """A layer stores the whole pass's KV before it reads any."""

    def __init__(self, kernels: Kernels, layout: Layout, pool: KVPool) -> None:
        self._store, self._attend = kernels.store, kernels.attention(layout)
        self._writes, self._pool = layout.writes, pool

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        keys, values = self._pool.layer(layer, key)
        self._store(keys, self._writes, key)
        self._store(values, self._writes, value)
        return self._attend(query, keys, values, scale)


@dataclass(frozen=True)
class Decoder:
    """The stock transformers model with our attention, so that new architectures come free."""

    model: Any
    kernels: Kernels = field(default_factory=Kernels)
    router: LoraRouter = field(default_factory=LoraRouter)

    def logits(self, layout: Layout, pool: KVPool, taps: Taps | None = None) -> Tensor:
        """One row for each of the layout's `last_rows`."""
        self.router.select(layout.adapters if layout.adapted else None)
        with self._packed_attention():
            output = self.model(
                input_ids=layout.tokens[None],
                position_ids=layout.positions[None],
                logits_to_keep=layout.last_rows,
                use_cache=False,
                output_hidden_states=taps is not None,
                packed=_PooledAttention(self.kernels, layout, pool),
            )
        if taps:
            taps.states = {n: output.hidden_states[n][0, layout.last_rows] for n in taps.layers}
        logits: Tensor = output.logits[0]
        return logits

    @contextmanager
    def _packed_attention(self) -> Iterator[None]:
        """Between passes the model is the stock model, which may be a caller's own."""
        config = self.model.config
        stock, config._attn_implementation = config._attn_implementation, _IMPLEMENTATION
        try:
            yield
        finally:
            config._attn_implementation = stock


class LlamaDecoder(Decoder):
    """Calls the model's linear layers, and does all between them with fused kernels."""

    def logits(self, layout: Layout, pool: KVPool, taps: Taps | None = None) -> Tensor:
        logits: Tensor = self.model.lm_head(self.states(layout, pool, taps))
        return logits

    def states(self, layout: Layout, pool: KVPool, taps: Taps | None = None) -> Tensor:
        trunk, kernels = self.model.model, self.kernels
        attend = _PooledAttention(kernels, layout, pool)
        self.router.select(layout.adapters if layout.adapted else None)
        x = trunk.embed_tokens(layout.tokens)
        cos, sin = (each[0].contiguous() for each in trunk.rotary_emb(x, layout.positions[None]))
        update, blocks = torch.zeros_like(x), self._blocks
        for index, block in enumerate(blocks):
            normed = kernels.add_and_norm(x, update, *block.attention_norm)
            if taps and index in taps.layers:
                taps.states[index] = x[layout.last_rows]
            query, key, value = block.heads(normed)
            query, key = kernels.rotate(query, cos, sin), kernels.rotate(key, cos, sin)
            mixed = attend(index, query, key, value, block.scale).flatten(1)
            if block is blocks[-1]:  # the other rows were only needed for their KV
                x, mixed = x[layout.last_rows], mixed[layout.last_rows]
                self.router.select(layout.adapters[layout.last_rows] if layout.adapted else None)
            normed = kernels.add_and_norm(x, block.output(mixed), *block.mlp_norm)
            update = block.down(kernels.gate(block.gate(normed), block.up(normed)))
        return kernels.add_and_norm(x, update, trunk.norm.weight, trunk.norm.variance_epsilon)

    @cached_property
    def _blocks(self) -> list["_Block"]:
        """Layers that are swapped after the first pass need a new decoder."""
        return [_Block(layer) for layer in self.model.model.layers]


class _Block:
    """A layer's parts, looked up once, which small passes notice."""

    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.attention_norm, self.mlp_norm = (
            (norm.weight.data, norm.variance_epsilon)
            for norm in (layer.input_layernorm, layer.post_attention_layernorm)
        )
        self._query, self._key, self._value, self.output = (
            getattr(attention, f"{name}_proj").forward for name in "qkvo"
        )
        self.gate, self.up, self.down = (
            each.forward for each in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )
        self.scale, self._dim = attention.scaling, attention.head_dim
        self._norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()

    def heads(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape = x.shape[0], -1, self._dim
        query, key = self._query(x).view(shape), self._key(x).view(shape)
        if self._norms:
            query, key = self._norms[0](query), self._norms[1](key)
        return query, key, self._value(x).view(shape)


def is_plain_llama(model: Any) -> bool:
    """A caller's hook or patched `forward` would be skipped by `LlamaDecoder`."""
    return (
        model.config.model_type in _LLAMA_LIKE
        and model.config.hidden_act == "silu"
        and all(weight.dtype == model.dtype for weight in model.model.norm.parameters())
        and not any(
            module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
            for module in model.modules()
        )
    )


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed: _PooledAttention,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    q, k, v = (each[0].transpose(0, 1).contiguous() for each in (query, key, value))
    if not q.dtype == k.dtype == v.dtype or not q.shape[2] == k.shape[2] == v.shape[2]:
        raise ValueError("its queries, keys and values differ in width or type")
    return packed(module.layer_idx, q, k, v, scale)[None], None


AttentionInterface.register(_IMPLEMENTATION, _attend)
