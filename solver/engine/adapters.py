"""Put peft adapters on a model, refusing any that does not fit it exactly."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor

from solver.errors import UserError, first_line
from solver.specs import Adapter

# These rewrite the base weights, which the other role and the baselines share.
_REWRITING_INITS = ("pissa", "olora", "corda", "loftq", "lora_ga")


def attach(model: Any, adapters: Mapping[str, Adapter], model_name: str) -> Any:
    """Adapt `model` in place and return its peft wrapper. On the meta device this only checks."""
    wrapper = None
    for name, adapter in adapters.items():
        try:
            config, weights = _config(adapter), safetensors.torch.load(adapter.weights)
            with warnings.catch_warnings(action="ignore"):  # what they warn of is checked below
                if wrapper is None:
                    wrapper = get_peft_model(model, config, name, autocast_adapter_dtype=False)
                else:
                    wrapper.add_adapter(name, config, autocast_adapter_dtype=False)
                _check_shapes(wrapper, name, weights)
                if model.device.type != "meta":
                    set_peft_model_state_dict(wrapper, weights, name)
        except (ValueError, TypeError, safetensors.SafetensorError) as error:
            raise UserError(
                f"adapter {adapter.location} does not fit {model_name}: {first_line(error)}"
            ) from error
    model.eval()
    return wrapper


def activate(wrapper: Any, adapter: str | None) -> None:
    if adapter is None:
        wrapper.base_model.disable_adapter_layers()
    else:
        wrapper.base_model.enable_adapter_layers()
        wrapper.set_adapter(adapter, inference_mode=True)


def _config(adapter: Adapter) -> Any:
    settings = json.loads(adapter.config)
    if settings.get("peft_type") != "LORA":
        raise ValueError(f"it is of type {settings.get('peft_type')}, and only LoRA is supported")
    rewrites = str(settings.get("init_lora_weights")).startswith(_REWRITING_INITS)
    if rewrites or settings.get("bias", "none") != "none":
        raise ValueError("it changes the base weights; convert it to plain LoRA, or merge it")
    return LoraConfig.from_peft_type(**settings | {"inference_mode": True})


def _check_shapes(wrapper: Any, name: str, weights: dict[str, Tensor]) -> None:
    embeddings = any("embed" in key or "lm_head" in key for key in weights if "base_layer" in key)
    needed = get_peft_model_state_dict(wrapper, adapter_name=name, save_embedding_layers=embeddings)
    for key in sorted(needed.keys() | weights.keys()):
        if key not in needed or key not in weights:
            raise ValueError(f"{key} is only in the {'model' if key in needed else 'adapter'}")
        if weights[key].shape != needed[key].shape:
            has, wants = list(weights[key].shape), list(needed[key].shape)
            raise ValueError(f"{key} has shape {has}, not {wants}")
