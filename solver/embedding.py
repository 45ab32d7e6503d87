"""Sentence embeddings: the mean of an encoder's last hidden states, at unit length."""

from functools import cache
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

# The length that sentence-transformers cuts MiniLM's input to.
_MAX_TOKENS = 256


@torch.inference_mode()
def embed(text: str, model: str, revision: str | None = None) -> list[float]:
    tokenizer, encoder = _load(model, revision)
    inputs = tokenizer(text, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
    mean = encoder(**inputs).last_hidden_state[0].mean(0)
    return torch.nn.functional.normalize(mean, dim=0).tolist()


@cache
def _load(model: str, revision: str | None) -> tuple[Any, Any]:
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    encoder = AutoModel.from_pretrained(model, dtype=torch.float32, **options)
    return AutoTokenizer.from_pretrained(model, **options), encoder
