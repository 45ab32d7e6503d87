"""Find a strategy by its name, or in a user's own file."""

import sys
from functools import cache
from hashlib import sha256
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from solver.errors import UserError, first_line, unknown
from solver.strategies import STRATEGIES, Strategy


def find_strategy(given: str) -> tuple[str, type[Strategy]]:
    """`given` is a built-in name or `file.py:Class`. Returns its name and its class."""
    file, _, name = given.rpartition(":")
    if not file.endswith(".py"):
        if given not in STRATEGIES:
            raise unknown("strategy", given, STRATEGIES)
        return given, STRATEGIES[given]
    path = Path(file).expanduser().resolve()
    try:
        module = _import(path, sha256(path.read_bytes()).hexdigest())
    except Exception as error:
        raise UserError(f"cannot import {file}: {first_line(error)}") from error
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, Strategy)):
        raise UserError(f"{file} has no subclass of Strategy named {name}")
    return name, found


def source_digest(strategy: Strategy) -> str | None:
    """A hash of the user's file that defines this strategy, if one does."""
    return getattr(sys.modules.get(type(strategy).__module__), "_source_digest", None)


@cache
def _import(path: Path, digest: str) -> ModuleType:
    from ray import cloudpickle

    spec = spec_from_file_location(f"strategy_file_{digest[:16]}", path)
    assert spec, "the name ends in .py"
    module = sys.modules[spec.name] = module_from_spec(spec)
    # Not through the loader, whose bytecode cache can miss an edit made within a second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    vars(module)["_source_digest"] = digest
    cloudpickle.register_pickle_by_value(module)  # replicas cannot see the file
    return module
