"""Batched generation for T5 encoder-decoders, continuing whatever the decoder has so far."""

from torch import Tensor

from solver.engine.plain import PlainBatcher, left_padded
from solver.engine.sequence import Sequence

# Their positions are relative, so padding the decoder on the left changes nothing.
MODEL_TYPES = ("t5", "mt5", "umt5")


class Seq2SeqBatcher(PlainBatcher):
    # Replies pause often for their tool, and their short prompts are cheap to compute again.
    regroup_share = 0.5

    def inputs(self, batch: list[Sequence]) -> dict[str, Tensor]:
        device = self.model.device
        source, source_mask = left_padded([sequence.source for sequence in batch], device)
        written, written_mask = left_padded([sequence.tokens for sequence in batch], device)
        return {
            "input_ids": source,
            "attention_mask": source_mask,
            "decoder_input_ids": written,
            "decoder_attention_mask": written_mask,
        }
