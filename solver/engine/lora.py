"""Several LoRA adapters in one packed pass, over one copy of the base weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

Ranks = tuple[int, ...]  # of each adapter in one layer, or 0


class LoraRouter:
    """Which rows of the pass under way belong to which adapter."""

    def __init__(self, adapters: Iterable[str] = ()) -> None:
        self.numbers: dict[str | None, int] = {name: n for n, name in enumerate(adapters, 1)}
        self.rows: Tensor | None = None
        self._owners: dict[Ranks, Tensor] = {}
        self._masks: dict[Ranks, Tensor] = {}

    def register(self, ranks: Ranks, device: torch.device) -> None:
        owners = [number for number, rank in enumerate(ranks, 1) for _ in range(rank)]
        self._owners[ranks] = torch.tensor(owners, device=device)

    def select(self, rows: Tensor | None) -> None:
        """Each row's adapter by number, or None if no row has one."""
        self.rows, self._masks = rows, {}

    def foreign(self, ranks: Ranks) -> Tensor:
        """For each row, which of a layer's low-rank features are another adapter's."""
        if ranks not in self._masks:
            assert self.rows is not None
            self._masks[ranks] = self.rows[:, None] != self._owners[ranks]
        return self._masks[ranks]


class RoutedLora(nn.Module):
    """Stands in for a peft layer. Unmerged, since merging into NF4 loses precision.

    All adapters' factors stand side by side and a mask picks among them, so that the work has one
    shape whichever rows are whose.
    """

    def __init__(self, layer: Any, router: LoraRouter) -> None:
        super().__init__()
        self.base = layer.base_layer
        self._router = router
        names = [name for name in router.numbers if name in layer.lora_A]
        self._ranks = tuple(layer.r[name] if name in names else 0 for name in router.numbers)
        self.down = linear_layer(torch.cat([layer.lora_A[name].weight.data for name in names]))
        self.up = linear_layer(
            torch.cat([layer.lora_B[n].weight.data * layer.scaling[n] for n in names], 1)
        )
        router.register(self._ranks, self.down.weight.device)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.base(x)
        if self._router.rows is not None:
            low = self.down(x).flatten(0, -2).masked_fill_(self._router.foreign(self._ranks), 0)
            rows = output.view(low.shape[0], -1)
            if isinstance(self.up, nn.Linear):
                rows.addmm_(low, self.up.weight.T)
            else:  # it has been packed
                rows.add_(self.up(low))
        return output


def linear_layer(weight: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    return linear


def can_route(model: nn.Module) -> bool:
    """Whether every adapted layer is plain LoRA on a linear layer inside the decoder blocks."""
    from peft.tuners.lora import LoraLayer
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import AuxiliaryTrainingWrapper

    return all(
        isinstance(module, LoraLayer)
        and isinstance(module.base_layer, nn.Linear)
        and ".layers." in name
        and not module.lora_variant
        and not any(module.lora_bias.values())
        for name, module in model.named_modules()
        if isinstance(module, BaseTunerLayer | AuxiliaryTrainingWrapper)
    )


def route_adapters(model: nn.Module, adapters: Iterable[str]) -> LoraRouter:
    from peft.tuners.lora import LoraLayer

    router = LoraRouter(adapters)
    for name, module in list(model.named_modules()):
        if isinstance(module, LoraLayer):
            model.set_submodule(name, RoutedLora(module, router))
    return router
