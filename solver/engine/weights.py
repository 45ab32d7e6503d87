"""Check that a checkpoint can run here, load it, and put the right engine over it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, BitsAndBytesConfig

from solver.engine import memory, seq2seq
from solver.engine.decoders import Decoder, LlamaDecoder
from solver.engine.engine import Batcher, Engine
from solver.engine.fast import FastBatcher
from solver.engine.lora import can_route, route_adapters
from solver.engine.plain import PlainBatcher
from solver.engine.support import fast_decoder, report_plain
from solver.errors import UserError, first_line
from solver.specs import Adapter, Checkpoint, Device, DType

_NF4_BYTES = 0.57  # four bits, and a share of a scale


def pick_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        cause = "sees no usable GPU" if torch.version.cuda else "is built without CUDA"
        raise UserError(f"torch {torch.__version__} {cause}; fix that, or pass --device cpu")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def pick_dtype(dtype: DType, device: torch.device) -> torch.dtype:
    if dtype != "auto":
        chosen: torch.dtype = getattr(torch, dtype)
        return chosen
    if device.type == "cpu":
        return torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def _auto_class(checkpoint: Checkpoint) -> Any:
    return AutoModelForSeq2SeqLM if checkpoint.encoder_decoder else AutoModelForCausalLM


@dataclass(frozen=True)
class Footprint:
    weight_bytes: int
    kv_bytes_per_token: int


def inspect(
    checkpoint: Checkpoint, adapters: Mapping[str, Adapter], dtype: torch.dtype
) -> Footprint:
    """Build the model without weights, to size it and to try its adapters on."""
    quantized = checkpoint.quantization == "nf4"
    if quantized and not find_spec("bitsandbytes"):
        raise UserError("NF4 needs bitsandbytes; install this package with its [nf4] extra")
    try:
        config = AutoConfig.from_pretrained(
            checkpoint.name, revision=checkpoint.revision, trust_remote_code=False
        )
        with torch.device("meta"):
            model = _auto_class(checkpoint).from_config(config, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot run {checkpoint.name}: {first_line(error)}") from error
    if checkpoint.encoder_decoder and config.model_type not in seq2seq.MODEL_TYPES:
        raise UserError(f"{checkpoint.name} is an encoder-decoder, but not of the T5 family")
    quantized |= getattr(config, "quantization_config", {}).get("load_in_4bit", False)
    size = sum(
        weight.numel() * (_NF4_BYTES if quantized and ".layers." in name else dtype.itemsize)
        for name, weight in model.named_parameters()
    )
    if adapters:
        from solver.engine.adapters import attach

        attach(model, adapters, checkpoint.name)
    return Footprint(int(size), memory.kv_bytes_per_token(config, dtype))


@dataclass(frozen=True)
class Weights:
    """A loaded model, made ready for one of the two batchers."""

    model: Any
    decoder: Decoder | None = None  # for the fast path
    activate: Callable[[str | None], None] = lambda adapter: None

    def engine(self, kv_tokens: int) -> Engine:
        if self.model.config.is_encoder_decoder:
            limit = getattr(self.model.config, "n_positions", 512)
            return Engine(seq2seq.Seq2SeqBatcher(self.model, kv_tokens, self.activate), limit)
        batcher: Batcher = (
            FastBatcher(self.decoder, kv_tokens)
            if self.decoder
            else PlainBatcher(self.model, kv_tokens, self.activate)
        )
        text = self.model.config.get_text_config()
        return Engine(batcher, getattr(text, "max_position_embeddings", None) or kv_tokens)


def load(
    checkpoint: Checkpoint,
    adapters: Mapping[str, Adapter],
    device: torch.device,
    dtype: torch.dtype,
    fast: bool,
) -> Weights:
    options: dict[str, Any] = {}
    if checkpoint.quantization == "nf4":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    try:
        loaded = _auto_class(checkpoint).from_pretrained(
            checkpoint.name,
            revision=checkpoint.revision,
            dtype=dtype,
            device_map=device,
            trust_remote_code=False,
            use_kernels=False,  # on a GPU, it would fetch code from the Hub and patch the layers
            output_loading_info=True,
            **options,
        )
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load {checkpoint.name}: {first_line(error)}") from error
    model, loading = loaded
    if missing := sorted(loading["missing_keys"]):  # transformers would leave them random
        raise UserError(f"{checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}")
    if dtype == torch.float32:
        keep_nf4_in_float32(model)
    return prepare(model, adapters, fast)


def keep_nf4_in_float32(model: Any) -> None:
    """bitsandbytes' AVX-512 kernel rounds activations to bfloat16, which batching can flip."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def prepare(model: Any, adapters: Mapping[str, Adapter], fast: bool = True) -> Weights:
    """Adapt and tune a model that is ours to change."""
    decoder = fast_decoder(model) if fast and not model.config.is_encoder_decoder else None
    if adapters:
        from solver.engine.adapters import activate, attach  # peft takes a second to import

        wrapper = attach(model, adapters, model.name_or_path)
        if decoder and not can_route(model):
            report_plain(model, "an adapter is more than LoRA on its blocks' linear layers")
            decoder = None
        if not decoder:
            return Weights(model, activate=partial(activate, wrapper))
        decoder = replace(decoder, router=route_adapters(model, adapters))
    if decoder:
        memory.keep_freed_memory()
        decoder = _packed(decoder, model)
    return Weights(model, decoder)


def borrow(model: Any) -> Weights:
    """Leave a caller's model as it is, with peft applying its own adapters.

    On a CPU with memory to spare, a twin that shares all other tensors gets packed layers.
    """
    decoder = fast_decoder(model)
    if (
        isinstance(decoder, LlamaDecoder)
        and model.device.type == "cpu"
        and memory.free_bytes(model.device) > 2 * model.get_memory_footprint()
        and (not hasattr(model, "peft_config") or can_route(model))
    ):
        shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        decoder = _packed(decoder, copy.deepcopy(model, shared))
    return Weights(model, decoder)


def _packed(decoder: Decoder, model: Any) -> Decoder:
    """One layer at a time, so that the weights are never held twice."""
    for name in [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]:
        # A model may use the weights of other layers, such as a router's, without calling them.
        if ("_proj" in name or name == "lm_head") and ".lora_" not in name:
            model.set_submodule(name, decoder.kernels.pack(model.get_submodule(name)))
    return replace(decoder, model=model)
