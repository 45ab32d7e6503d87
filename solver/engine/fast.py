"""Continuous batching: schedule, run one packed pass, sample."""

import torch
from torch import Tensor

from solver.engine import sampling
from solver.engine.cuda.graphs import Graphs, Recorder
from solver.engine.decoders import Decoder, LlamaDecoder
from solver.engine.layout import lay_out
from solver.engine.memory import is_out_of_memory, kv_heads
from solver.engine.pool import KVPool
from solver.engine.scheduler import Chunk, Scheduler
from solver.engine.sequence import Sequence
from solver.engine.taps import Taps

_BATCH_TOKENS = {"cpu": 512, "cuda": 8192}


class FastBatcher:
    def __init__(self, decoder: Decoder, capacity: int, batch_tokens: int | None = None) -> None:
        config, self._device = decoder.model.config, decoder.model.device
        self._config = config
        self.capacity = capacity
        self.generated = 0
        self.scheduler = Scheduler(
            capacity, batch_tokens or _BATCH_TOKENS.get(self._device.type, 512)
        )
        self._batch_tokens = self.scheduler.batch_tokens
        self._calm_passes, self._patience = 0, 64
        self._group = config.num_attention_heads // kv_heads(config)
        self._adapters = decoder.router.numbers
        self._pool = KVPool(capacity)
        self.decoder: Decoder | Graphs = decoder
        replayable = decoder.kernels.replayable and self._device.type == "cuda"
        if replayable and isinstance(decoder, LlamaDecoder):
            self.decoder = Graphs(decoder, Recorder(self._device))

    def add(self, sequence: Sequence) -> None:
        self.scheduler.waiting.append(sequence)

    @torch.inference_mode()
    def step(self) -> list[Sequence]:
        chunks = self.scheduler.schedule()
        try:
            ready = [chunk.sequence for chunk in chunks if chunk.needs_logits]
            taps = Taps(ready, self._config)
            logits = self.forward(chunks, taps if taps.layers else None)
            if ready:
                taps.deliver()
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

    def forward(self, chunks: list[Chunk], taps: Taps | None = None) -> Tensor:
        """The logits of each chunk that needs them."""
        layout = lay_out(chunks, self._group, self._adapters, self._device)
        with torch.cuda.device_of(layout.tokens):  # a caller's model may be on any GPU
            return self.decoder.logits(layout, self._pool, taps)
