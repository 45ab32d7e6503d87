"""The failures that callers tell apart."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input or surroundings. The message is one line that names the cause."""


class ProblemError(Exception):
    """One problem cannot be solved. It becomes a row with `error`, and the run goes on."""


class EngineError(RuntimeError):
    """The engine is broken, through no fault of the request that found out."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return UserError(f"unknown {kind} {name!r}; {hint}")
