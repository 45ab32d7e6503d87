"""Continuous batching on the stock transformers model: schedule, run one packed pass, sample."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import PreTrainedModel

from solver.engine import attention, sampling
from solver.engine.lora import LoraRouter
from solver.engine.memory import is_out_of_memory, kv_heads
from solver.engine.pool import KVPool
from solver.engine.scheduler import Chunk, Scheduler
from solver.engine.sequence import Sequence

_BATCH_TOKENS = {"cpu": 512, "cuda": 4096}


class FastBatcher:
    def __init__(
        self,
        model: PreTrainedModel,
        capacity: int,
        router: LoraRouter | None = None,
        batch_tokens: int | None = None,
    ) -> None:
        self.capacity = capacity
        self.generated = 0
        self.scheduler = Scheduler(
            capacity, batch_tokens or _BATCH_TOKENS.get(model.device.type, 512)
        )
        self._batch_tokens = self.scheduler.batch_tokens
        self._calm_passes, self._patience = 0, 64
        self._model = model
        self._dtype = model.dtype
        self._router = router
        self._pool = KVPool(capacity, kv_heads(model.config), model.device)

    def add(self, sequence: Sequence) -> None:
        self.scheduler.waiting.append(sequence)

    @torch.inference_mode()
    def step(self) -> list[Sequence]:
        chunks = sorted(self.scheduler.schedule(), key=lambda chunk: chunk.sequence.adapter or "")
        try:
            logits = self.forward(chunks)
            if ready := [chunk.sequence for chunk in chunks if chunk.needs_logits]:
                sampling.advance(ready, logits)
                self.generated += len(ready)
        except (RuntimeError, MemoryError) as error:
            tokens = sum(len(chunk.writes) for chunk in chunks)
            if tokens == 1 or not is_out_of_memory(error):
                raise
            self.scheduler.batch_tokens = tokens // 2
            self.scheduler.forget()
            self._patience *= 2
            self._calm_passes = 0
        self._regrow()
        return self.scheduler.retire()

    def _regrow(self) -> None:
        """A shortage may have been another process's. Each new one makes us wait longer."""
        self._calm_passes += 1
        if self._calm_passes % self._patience == 0:
            self.scheduler.batch_tokens = min(2 * self.scheduler.batch_tokens, self._batch_tokens)

    def forward(self, chunks: list[Chunk]) -> Tensor:
        """The logits of each chunk that needs them. An adapter's chunks must be adjacent."""
        tokens: list[int] = []
        positions: list[int] = []
        last_rows: list[int] = []
        spans: dict[str | None, slice] = {}
        for chunk in chunks:
            adapter, span = chunk.sequence.adapter, chunk.positions
            start = spans[adapter].start if adapter in spans else len(tokens)
            tokens += chunk.sequence.tokens[span.start : span.stop]
            positions += span
            spans[adapter] = slice(start, len(tokens))
            if chunk.needs_logits:
                last_rows.append(len(tokens) - 1)
        if self._router:
            self._router.spans = spans
        device, config = self._pool.device, self._model.config
        packed = attention.PackedAttention(
            chunks, self._pool, config.num_attention_heads, self._dtype
        )
        with self._packed_attention():
            output = self._model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                logits_to_keep=torch.tensor(last_rows or [0], device=device),
                use_cache=False,
                packed=packed,
            )
        logits: Tensor = output.logits[0, : len(last_rows)]
        return logits

    @contextmanager
    def _packed_attention(self) -> Iterator[None]:
        """Between passes the model is the stock model, which may be a caller's own."""
        config = self._model.config
        stock, config._attn_implementation = config._attn_implementation, attention.IMPLEMENTATION
        try:
            yield
        finally:
            config._attn_implementation = stock
