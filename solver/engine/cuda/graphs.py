"""Replay small passes as CUDA graphs: launching their kernels takes longer than running them."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from solver.engine.decoders import LlamaDecoder
from solver.engine.layout import Layout
from solver.engine.memory import is_out_of_memory
from solver.engine.pool import KVPool
from solver.engine.taps import Taps
from solver.errors import first_line

log = logging.getLogger("dualtrack")

# A pass is padded to the next of these many tokens. Larger ones keep the device busy anyway.
_SIZES = (8, 16, 32, 64, 96, 128, 192, 256, 320, 384, 448, 512)
_CONTEXT_SLOTS = 2**20
_TOLERANCE = 0.1  # padding changes how products are summed, and bfloat16 shows it

Work = Callable[[], Tensor]


class Recorder:
    """Its graphs share their memory, so a result only lasts until the next replay."""

    def __init__(self, device: torch.device) -> None:
        self._memory = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)

    def __call__(self, work: Work) -> Work:
        # Libraries set themselves up for a stream on first use, which cannot be recorded.
        self._stream.wait_stream(torch.cuda.current_stream())
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):  # also restores the stream after a failed capture
            work()
            with torch.cuda.graph(graph, self._memory, self._stream, "thread_local"):
                result = work()
        torch.cuda.current_stream().wait_stream(self._stream)

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


class Graphs:
    """Any mix of prompts, decoding and adapters fits one graph: they only differ in tensors."""

    def __init__(self, decoder: LlamaDecoder, record: Callable[[Work], Work]) -> None:
        self._decoder = decoder
        self._record: Callable[[Work], Work] | None = record
        self._replays: dict[int, tuple[Layout, Work]] = {}
        self._contexts = torch.zeros(_CONTEXT_SLOTS, dtype=torch.int64, device=decoder.model.device)

    @property
    def recorded(self) -> int:
        return len(self._replays)

    def logits(self, layout: Layout, pool: KVPool, taps: Taps | None = None) -> Tensor:
        """As the decoder's, for the same `pool` every time."""
        size = next((size for size in _SIZES if size >= len(layout.tokens)), None)
        if taps or not self._record or not size or len(layout.contexts) > _CONTEXT_SLOTS:
            return self._decoder.logits(layout, pool, taps)
        if size not in self._replays:
            self._add(size, layout, pool, self._record)
            return self.logits(layout, pool)
        padded, replay = self._replays[size]
        _fill(padded, layout)
        logits: Tensor = self._decoder.model.lm_head(replay()[: len(layout.last_rows)])
        return logits

    def _add(self, size: int, layout: Layout, pool: KVPool, record: Callable[[Work], Work]) -> None:
        """Each graph is tried against the plain pass. Running a pass twice changes nothing."""
        padded = self._blank(size, layout)
        expected = self._decoder.states(layout, pool).float()
        try:
            replay = record(lambda: self._decoder.states(padded, pool))
            _fill(padded, layout)
            error = (replay()[: len(expected)].float() - expected).norm()
            if not error <= _TOLERANCE * expected.norm():
                raise RuntimeError(f"a replay is off by {error / expected.norm():.1%}")
        except RuntimeError as failure:
            cause = "memory is short" if is_out_of_memory(failure) else first_line(failure)
            log.warning("running without CUDA graphs, which is slower: %s", cause)
            self._record, self._replays = None, {}
        else:
            self._replays[size] = padded, replay

    def _blank(self, size: int, like: Layout) -> Layout:
        """Zeros are empty tiles, and tokens without an adapter that write to the scratch slot."""
        zeros = self._contexts.new_zeros
        return Layout(
            tokens=zeros(size),
            positions=zeros(size),
            writes=zeros(size),
            adapters=zeros(size),
            contexts=self._contexts,
            tiles=zeros((size, 4)),
            last_rows=zeros(size),
            chunks=like.chunks[:0],
            adapted=bool(self._decoder.router.numbers),
        )


def _fill(padded: Layout, layout: Layout) -> None:
    padded.contexts[: len(layout.contexts)] = layout.contexts
    for name in ("tokens", "positions", "writes", "adapters", "tiles", "last_rows"):
        given = getattr(layout, name)
        getattr(padded, name).zero_()[: len(given)] = given
