"""How much memory there is, and how much a model and its KV need."""

import ctypes
import platform
from pathlib import Path

import psutil
import torch
from transformers import PreTrainedConfig

GB = 10**9

# On a CPU, a larger batch is no faster, and the machine has other uses for its memory.
_CPU_KV_BYTES = 5 * GB
_CPU_KV_TOKENS = 32_768
_GPU_KV_TOKENS = 2**20
MIN_KV_TOKENS = 2048

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def kv_heads(config: PreTrainedConfig) -> int:
    return int(getattr(config, "num_key_value_heads", None) or config.num_attention_heads)


def head_dim(config: PreTrainedConfig) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)


def kv_bytes_per_token(config: PreTrainedConfig, dtype: torch.dtype) -> int:
    text = config if config.is_encoder_decoder else config.get_text_config()
    if not hasattr(text, "num_attention_heads"):
        return 1  # purely recurrent
    return int(2 * text.num_hidden_layers * kv_heads(text) * head_dim(text) * dtype.itemsize)


def free_bytes(device: torch.device, share: float = 1) -> int:
    """What is free now, up to a `share` of the whole."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
    else:
        host = psutil.virtual_memory()
        limit, used = _container_bytes() or (host.total, 0)
        free, total = min(host.available, limit - used), min(host.total, limit)
    return min(free, int(share * total))


def kv_capacity(free: float, bytes_per_token: int, device: torch.device) -> int:
    """How many tokens of KV to keep in `free` bytes, leaving room for activations."""
    if device.type == "cuda":
        tokens = min(int(0.8 * free) // bytes_per_token, _GPU_KV_TOKENS)
    else:
        tokens = min(int(min(0.5 * free, _CPU_KV_BYTES)) // bytes_per_token, _CPU_KV_TOKENS)
    return max(tokens, MIN_KV_TOKENS)


def is_out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        "can't allocate memory" in str(error)
    )


def keep_freed_memory() -> None:
    """Stop glibc from returning each pass's activations to the kernel, only to fault them in."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
        mallopt(_M_TOP_PAD, 64 * 2**20)


def _container_bytes() -> tuple[int, int] | None:
    """A container's limit and use. psutil only sees the host."""
    group = Path("/sys/fs/cgroup")
    try:
        usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return int((group / "memory.max").read_text()), int(usage["anon"])
    except (OSError, ValueError, KeyError):
        return None
