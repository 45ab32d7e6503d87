"""Pick next tokens. Randomness depends on a sequence's seed and position, never on its batch."""

import torch
from torch import Tensor

from solver.engine.sequence import Sequence

# A nucleus is sought among this many tokens first, which nearly always spares a full sort.
_LIKELY = (64, 2048)
_MASK = 0xFFFFFFFF
# Sampling holds several int64 copies of its rows of the vocabulary.
_ROWS_AT_ONCE = 256


def advance(sequences: list[Sequence], logits: Tensor) -> None:
    """Give each sequence its next token, from its row of `logits`."""
    logits = logits.float()
    # torch's argmax does not use a CPU's vector instructions.
    tokens = torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)
    if not bool(logits.gather(1, tokens[:, None]).isfinite().all()):
        raise FloatingPointError("the model's logits are not finite; try a wider dtype")
    for nucleus in (False, True):
        rows = [
            row
            for row, sequence in enumerate(sequences)
            if sequence.temperature > 0 and (sequence.top_p < 1) == nucleus
        ]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            tokens[some] = _sample([sequences[row] for row in some], logits[some], nucleus)
    picked = tokens.tolist()
    choosers: dict[tuple[int, ...], list[int]] = {}
    for row, sequence in enumerate(sequences):
        if sequence.forced:
            picked[row] = sequence.forced[len(sequence.output)]
        if sequence.choices:
            choosers.setdefault(sequence.choices, []).append(row)
    for choices, rows in choosers.items():
        weighed = logits[:, list(choices)][rows].softmax(-1).tolist()
        for row, weights in zip(rows, weighed, strict=True):
            sequences[row].probabilities = tuple(weights)
            picked[row] = choices[weights.index(max(weights))]
    _note_logprobs(sequences, logits, picked)
    for sequence, token in zip(sequences, picked, strict=True):
        sequence.append(token)


def _note_logprobs(sequences: list[Sequence], logits: Tensor, picked: list[int]) -> None:
    notes = {row: each.logprobs for row, each in enumerate(sequences) if each.logprobs is not None}
    if rows := list(notes):
        found = logits[rows, [picked[row] for row in rows]] - logits[rows].logsumexp(-1)
        for logprobs, value in zip(notes.values(), found.tolist(), strict=True):
            logprobs.append(value)


def _sample(sequences: list[Sequence], logits: Tensor, nucleus: bool) -> Tensor:
    """Gumbel-max: unlike a cumulative sum, it shrugs off rounding in the logits."""
    device, vocabulary = logits.device, logits.shape[1]
    settings = torch.tensor([(s.temperature, s.top_p) for s in sequences], device=device)
    keys = torch.tensor([(s.seed & _MASK, len(s.tokens)) for s in sequences], device=device)
    scores = (logits / settings[:, :1]).log_softmax(-1)
    streams, top_p = _mix(_mix(keys[:, :1]) ^ keys[:, 1:]), settings[:, 1:]
    if not nucleus:
        return _draw(scores, torch.arange(vocabulary, device=device)[None], streams)
    tokens = torch.empty(len(scores), dtype=torch.int64, device=device)
    rows = torch.arange(len(scores), device=device)
    for width in (*(width for width in _LIKELY if width < vocabulary), vocabulary):
        likely, candidates = scores.topk(width)
        mass = likely.exp().cumsum(-1)
        inside = likely.masked_fill(mass - likely.exp() > top_p, -torch.inf)
        tokens[rows] = _draw(inside, candidates, streams)
        wider = (mass[:, -1] < top_p[:, 0]).nonzero()[:, 0]
        if not len(wider):
            break
        rows, scores, streams, top_p = rows[wider], scores[wider], streams[wider], top_p[wider]
    return tokens


def _draw(scores: Tensor, candidates: Tensor, streams: Tensor) -> Tensor:
    uniform = ((_mix(streams ^ _mix(candidates)) >> 9) + 0.5) / 2**23
    winners = (scores - (-uniform.log()).log()).argmax(-1, keepdim=True)
    return candidates.expand_as(scores).gather(1, winners)[:, 0]


def _mix(bits: Tensor) -> Tensor:
    """A 32-bit hash in int64 arithmetic, so that every device draws the same numbers."""
    for multiplier in (0x21F0AAAD, 0x735A2D97):
        bits = ((bits ^ (bits >> 15)) * multiplier) & _MASK
    return bits ^ (bits >> 15)
