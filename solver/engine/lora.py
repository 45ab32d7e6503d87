"""Several LoRA adapters in one packed pass, over one copy of the base weights."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn


@dataclass
class LoraRouter:
    """Which rows of the pass under way belong to which adapter."""

    spans: dict[str | None, slice] = field(default_factory=dict)


class RoutedLora(nn.Module):
    """Stands in for a peft layer. Unmerged, since merging into NF4 loses precision."""

    def __init__(self, layer: Any, router: LoraRouter) -> None:
        super().__init__()
        self.base = layer.base_layer
        self._router = router
        self._factors: dict[str | None, tuple[Tensor, Tensor, float]] = {
            name: (down.weight.data.T, layer.lora_B[name].weight.data.T, layer.scaling[name])
            for name, down in layer.lora_A.items()
        }

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.base(x)
        for adapter, rows in self._router.spans.items():
            if factors := self._factors.get(adapter):
                down, up, scale = factors
                output[0, rows].addmm_(x[0, rows] @ down, up, alpha=scale)
        return output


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


def route_adapters(model: nn.Module) -> LoraRouter:
    from peft.tuners.lora import LoraLayer

    router = LoraRouter()
    for name, module in list(model.named_modules()):
        if isinstance(module, LoraLayer):
            model.set_submodule(name, RoutedLora(module, router))
    return router
