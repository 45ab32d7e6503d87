"""From tokenized examples to the loss on their replies."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
from trl import SFTTrainer  # type: ignore[attr-defined]
from trl.trainer.utils import pad

from jobs.training.tokens import NO_LOSS, Tokens


def collate(batch: Sequence[Tokens]) -> dict[str, torch.Tensor]:
    def padded(rows: Sequence[Any], value: int = 0) -> torch.Tensor:
        return pad([torch.tensor(row, dtype=torch.long) for row in rows], value)

    sources, tokens, labels = zip(*batch, strict=True)
    inputs = sources if len(sources[0]) else tokens
    tensors = {
        "input_ids": padded(inputs),
        "attention_mask": padded([np.ones_like(row) for row in inputs]),
        "labels": padded(labels, NO_LOSS),
    }
    if inputs is sources:  # T5 would derive its inputs from the labels, which lack tool outputs
        tensors["decoder_input_ids"] = padded([row[:-1] for row in tokens])
        tensors["labels"] = tensors["labels"][:, 1:].contiguous()
    return tensors


class ReplyTrainer(SFTTrainer):
    """Off a GPU, trl computes logits for the prompt too, which is most of every example."""

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        forward = type(self.model.get_base_model()).forward  # type: ignore[operator, union-attr]
        if self.args.device.type != "cpu" or "logits_to_keep" not in signature(forward).parameters:
            by_trl: Any = super().compute_loss
            return by_trl(model, inputs, return_outputs, num_items_in_batch)
        targets = inputs["labels"][:, 1:]
        learned = targets != NO_LOSS
        kept = learned.any(0).nonzero()[:, 0]
        # Padding comes last, where no real token attends to it, so it needs no mask.
        logits = model(input_ids=inputs["input_ids"], logits_to_keep=kept, use_cache=False).logits
        total = torch.nn.functional.cross_entropy(
            logits[learned[:, kept]].float(), targets[learned], reduction="sum"
        )
        if num_items_in_batch is None:
            return total / learned.sum()
        # That count spans all workers, whose gradients are then averaged.
        return total / num_items_in_batch * self.accelerator.num_processes
