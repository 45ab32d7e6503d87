"""Padded batches through transformers' `generate`: the reference, and the path for any model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from solver.engine import sampling
from solver.engine.memory import is_out_of_memory
from solver.engine.sequence import Sequence
from solver.engine.taps import Taps


class PlainBatcher:
    # Once this share of a batch has finished, the rest start again with whatever has arrived.
    regroup_share = 1.0

    def __init__(
        self,
        model: Any,
        capacity: int,
        activate: Callable[[str | None], None] = lambda adapter: None,
    ) -> None:
        self.capacity = capacity
        self.batch_size = 32
        self.generated = 0
        self.model = model
        self._activate = activate
        self._waiting: list[Sequence] = []

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)

    @torch.inference_mode()
    def step(self) -> list[Sequence]:
        batch = self._next_batch()
        try:
            self._generate(batch)
        except (RuntimeError, MemoryError) as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            self.batch_size = len(batch) // 2
        finished = [sequence for sequence in self._waiting if sequence.finished]
        self._waiting = [sequence for sequence in self._waiting if sequence not in finished]
        return finished

    def _next_batch(self) -> list[Sequence]:
        """The oldest sequence, and as many of its adapter's as fit the KV memory once padded."""
        batch = self._waiting[:1]
        for sequence in self._waiting[1:]:
            if len(batch) < self.batch_size and sequence.adapter == batch[0].adapter:
                grown = [*batch, sequence]
                if len(grown) * sum(_extent(grown)) <= self.capacity:
                    batch = grown
        return batch

    def inputs(self, batch: list[Sequence]) -> dict[str, Tensor]:
        tokens, mask = left_padded([sequence.tokens for sequence in batch], self.model.device)
        return {"input_ids": tokens, "attention_mask": mask}

    def _generate(self, batch: list[Sequence]) -> None:
        device, (_, new_tokens) = self.model.device, _extent(batch)
        for sequence in batch:
            sequence.computed = sequence.prompt_length

        def pick(input_ids: Tensor, scores: Tensor) -> Tensor:
            if rows := [row for row, sequence in enumerate(batch) if not sequence.finished]:
                sampling.advance([batch[row] for row in rows], scores[rows])
            self.generated += len(rows)
            picked = torch.tensor([sequence.tokens[-1:] for sequence in batch], device=device)
            return torch.full_like(scores, -torch.inf).scatter_(1, picked, 0.0)

        def finished(input_ids: Tensor, scores: Tensor, **kwargs: Any) -> Tensor:
            done = [sequence.finished for sequence in batch]
            regroup = sum(done) >= self.regroup_share * len(batch)
            return torch.tensor([each or regroup for each in done], device=device)

        self._activate(batch[0].adapter)
        for sequence in batch:
            if sequence.depths:
                self._read(sequence)
        with self._without_checkpoint_settings():
            self.model.generate(
                **self.inputs(batch),
                generation_config=GenerationConfig(
                    do_sample=False,
                    max_new_tokens=new_tokens,
                    pad_token_id=0,
                    decoder_start_token_id=0,
                    use_cache=True,
                ),
                logits_processor=LogitsProcessorList([pick]),
                stopping_criteria=StoppingCriteriaList([finished]),
            )

    def _read(self, sequence: Sequence) -> None:
        taps = Taps([sequence], self.model.config)
        output = self.model(**self.inputs([sequence]), use_cache=False, output_hidden_states=True)
        taps.states = {layer: output.hidden_states[layer][:, -1] for layer in taps.layers}
        taps.deliver()

    @contextmanager
    def _without_checkpoint_settings(self) -> Iterator[None]:
        """`generate` fills unset options, such as a repetition penalty, from the checkpoint."""
        own, self.model.generation_config = self.model.generation_config, GenerationConfig()
        try:
            yield
        finally:
            self.model.generation_config = own


def left_padded(rows: list[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows padded with token 0, and their attention mask."""
    width = max(map(len, rows))
    tokens = [[0] * (width - len(row)) + row for row in rows]
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
    return torch.tensor(tokens, device=device), torch.tensor(mask, device=device)


def _extent(batch: list[Sequence]) -> tuple[int, int]:
    """The padded width of a batch, and the most tokens that it may generate."""
    width = max(len(sequence.tokens) for sequence in batch)
    return width, max(1, *(sequence.max_length - len(sequence.tokens) for sequence in batch))
