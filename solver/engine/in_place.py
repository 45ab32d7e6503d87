"""Single queries on the CPU, where decoding is bound by how many bytes of KV it moves.

A prefix that several queries share is read once for all of them. The rest of each context is read
where it lies in the pool, by sparse kernels, and the two are merged by their log-sum-exps.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from solver.engine.pool import KVPool, Slots, gather, pad

# Contexts that share the slot at this position share all before it. Chat headers are shorter.
_PREFIX_PROBE = 40
_MIN_SHARERS = 4


def reads_in_place(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and dtype == torch.float32


class InPlaceQueries:
    def __init__(self, contexts: Sequence[Slots], pool: KVPool, heads: int) -> None:
        self._prefixes: list[tuple[Tensor, Tensor]] = []
        tails = list(contexts)
        for members in _sharers(contexts):
            length = _common_length([contexts[member] for member in members])
            prefix = torch.from_numpy(contexts[members[0]][:length])
            self._prefixes.append((torch.tensor(members), pool.rows(prefix[None])))
            for member in members:
                tails[member] = contexts[member][length:]
        slots, real = pad(tails)
        rows = pool.rows(slots).repeat_interleave(heads // pool.kv_heads, 1)
        real = real[:, None].expand_as(rows).flatten(0, 1)
        # Only the softmax is padded; `_real` says where each dot product stands in it.
        self._scores = torch.full(real.shape, -torch.inf)
        self._real = real.flatten().nonzero()[:, 0]
        self._rows = rows.take(self._real)
        self._offsets = torch.cat([torch.tensor([0]), real.sum(1).cumsum(0)])
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
            self._pattern = torch.sparse_csr_tensor(
                self._offsets,
                self._rows,
                torch.zeros(len(self._rows)),
                (len(real), pool.kv_heads * pool.slots),
                check_invariants=False,
            )

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        dots = torch.sparse.sampled_addmm(self._pattern, query.flatten(0, 1), keys.T, alpha=scale)
        scores = self._scores.put_(self._real, dots.values())
        weights = scores.softmax(-1)
        output = embedding_bag(
            self._rows,
            values,
            self._offsets,
            mode="sum",
            per_sample_weights=weights.take(self._real),
            include_last_offset=True,
        ).view(query.shape)
        if self._prefixes:
            mass = (scores.amax(-1) - weights.amax(-1).log()).view(*query.shape[:2], 1)
        for members, rows in self._prefixes:
            shared, shared_mass = torch._scaled_dot_product_flash_attention_for_cpu(
                query.index_select(0, members).transpose(0, 1)[None],
                gather(keys, rows),
                gather(values, rows),
                scale=scale,
            )
            share = (shared_mass[0].T[..., None] - mass.index_select(0, members)).sigmoid_()
            merged = output.index_select(0, members).lerp_(shared[0].transpose(0, 1), share)
            output.index_copy_(0, members, merged)
        return output


def _sharers(contexts: Sequence[Slots]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, context in enumerate(contexts):
        if len(context) > _PREFIX_PROBE + 1:
            groups[context[_PREFIX_PROBE]].append(index)
    return [members for members in groups.values() if len(members) >= _MIN_SHARERS]


def _common_length(contexts: list[Slots]) -> int:
    """Stops short of every context's last slot, so that no tail is empty."""
    limit = min(map(len, contexts)) - 1
    heads = np.stack([context[:limit] for context in contexts])
    return int((heads == heads[0]).all(0).sum())
