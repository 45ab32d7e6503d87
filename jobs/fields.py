"""Kinds of setting, and one-line messages for bad values."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from solver.errors import UserError

T = TypeVar("T")


def listed(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _endpoint(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it must be an http:// or https:// URL")
    if parts.username or parts.password or parts.query:
        raise ValueError("it must not hold a key or a query; set DUALTRACK_API_KEY instead")
    return url


Sweep = Annotated[list[T], BeforeValidator(listed), Field(min_length=1)]
Text = Annotated[
    str,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    Field(min_length=1),
]
Budget = Annotated[
    Annotated[int, Field(ge=1, le=2**31)] | None,
    BeforeValidator(lambda value: None if value == "none" else value),
]
Url = Annotated[str, AfterValidator(_endpoint)]


@contextmanager
def readable_validation() -> Iterator[None]:
    try:
        yield
    except ValidationError as failure:
        error = failure.errors()[0]
        message = error["msg"].removeprefix("Value error, ")
        if error["loc"]:
            key = str(error["loc"][0])
            given = "" if "endpoint" in key else f" {error['input']!r}"  # a URL may hold a key
            message = f"bad {key}{given}: {message[0].lower()}{message[1:]}"
        raise UserError(message) from None
