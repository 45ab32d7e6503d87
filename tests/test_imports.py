import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "solver": ("ray", "cluster", "jobs", "pydantic"),
    "solver/strategies": ("torch", "transformers", "solver.engine"),
    "solver/engine": ("solver.strategies", "solver.prompts", "solver.grading"),
    "cluster": ("jobs",),
}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_point_one_way(folder):
    banned = tuple(f"{name}." for name in FORBIDDEN[folder])
    assert [pair for pair in imports(folder) if f"{pair[1]}.".startswith(banned)] == []


def test_help_imports_neither_torch_nor_ray():
    command = [sys.executable, "-X", "importtime", "-m", "jobs", "evaluate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--budget" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "ray", "pandas"}
