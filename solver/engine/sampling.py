"""Pick next tokens. Randomness depends on a sequence's seed and position, never on its batch."""

import torch
from torch import Tensor

from solver.engine.sequence import Sequence

# A nucleus nearly always lies among this many tokens, which spares sorting the vocabulary.
_LIKELY = 256
_MASK = 0xFFFFFFFF


def advance(sequences: list[Sequence], logits: Tensor) -> None:
    """Give each sequence its next token, from its row of `logits`."""
    logits = logits.float()
    best, tokens = logits.max(-1)
    if not bool(best.isfinite().all()):
        raise FloatingPointError("the model's logits are not finite; try a wider dtype")
    for nucleus in (False, True):
        rows = [
            row
            for row, sequence in enumerate(sequences)
            if sequence.temperature > 0 and (sequence.top_p < 1) == nucleus
        ]
        if rows:
            tokens[rows] = _sample([sequences[row] for row in rows], logits[rows], nucleus)
    for row, (sequence, token) in enumerate(zip(sequences, tokens.tolist(), strict=True)):
        if sequence.choices:
            weights = logits[row, list(sequence.choices)].softmax(-1).tolist()
            sequence.probabilities = tuple(weights)
            token = sequence.choices[weights.index(max(weights))]
        sequence.append(token)


def _sample(sequences: list[Sequence], logits: Tensor, nucleus: bool) -> Tensor:
    """Gumbel-max: unlike a cumulative sum, it shrugs off rounding in the logits."""
    device, vocabulary = logits.device, logits.shape[1]
    settings = torch.tensor([(s.temperature, s.top_p) for s in sequences], device=device)
    keys = torch.tensor([(s.seed & _MASK, len(s.tokens)) for s in sequences], device=device)
    scores = (logits / settings[:, :1]).log_softmax(-1)
    if nucleus:
        scores, candidates = _nucleus(scores, settings[:, 1:])
    else:
        candidates = torch.arange(vocabulary, device=device).expand_as(scores)
    stream = _mix(_mix(keys[:, :1]) ^ keys[:, 1:])
    uniform = ((_mix(stream ^ _mix(candidates)) >> 9) + 0.5) / 2**23
    winners = (scores - (-uniform.log()).log()).argmax(-1, keepdim=True)
    return candidates.gather(1, winners)[:, 0]


def _nucleus(scores: Tensor, top_p: Tensor) -> tuple[Tensor, Tensor]:
    likely, candidates = scores.topk(min(_LIKELY, scores.shape[1]))
    if bool((likely.exp().sum(-1, keepdim=True) < top_p).any()):
        likely, candidates = scores.sort(descending=True)
    mass_before = likely.exp().cumsum(-1) - likely.exp()
    return likely.masked_fill(mass_before > top_p, -torch.inf), candidates


def _mix(bits: Tensor) -> Tensor:
    """A 32-bit hash in int64 arithmetic, so that every device draws the same numbers."""
    for multiplier in (0x21F0AAAD, 0x735A2D97):
        bits = ((bits ^ (bits >> 15)) * multiplier) & _MASK
    return bits ^ (bits >> 15)
