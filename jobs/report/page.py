"""report.html: one file that needs no network."""

import io
from base64 import b64encode
from hashlib import sha256
from pathlib import Path, PurePosixPath

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from jobs.report import effort, figures, tables, transcripts
from jobs.report.export import FORMATS
from jobs.report.runs import Runs
from jobs.report.scores import Scoreboard

_HERE = Path(__file__).parent


def render(runs: Runs, board: Scoreboard) -> memoryview:
    calls = runs.calls()
    script = (_HERE / "browser.js").read_text(encoding="utf-8")
    retries = tables.retry_table(effort.retries(board.methods, calls), board)
    environment = Environment(
        loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["base64"] = _base64
    pieces = environment.get_template("page.html.j2").generate(
        title=", ".join(runs.names),
        facts=_facts(runs),
        notes=runs.notes,
        findings=tables.findings(board),
        accuracy=tables.accuracy_table(board.methods),
        comparisons=tables.comparison_table(board),
        stops=tables.stop_table(board.methods),
        retries=retries,
        plots={p.name: p for p in figures.draw(board, effort.token_uses(board.methods, calls))},
        exports=[(each, each.write(board)) for each in FORMATS.values()],
        index=transcripts.index(runs.rows, calls, board),
        blocks=transcripts.blocks(runs.rows, calls),
        script=script,
        script_hash=_base64(sha256(script.encode()).digest()),
    )
    page = io.BytesIO()
    page.writelines(piece.encode(errors="replace") for piece in pieces)
    return page.getbuffer()


def _facts(runs: Runs) -> list[str]:
    """Only the last part of a path, since the page is meant to be passed on."""
    data = (manifest.get("config", {}).get("data", "") for manifest in runs.manifests)
    names = (PurePosixPath(name).name for name in (*runs.rows["model"].unique(), *data))
    problems = runs.rows["problem"].nunique()
    return [*dict.fromkeys(filter(None, names)), f"{problems:,} problem{'s' * (problems > 1)}"]


def _base64(content: str | bytes) -> str:
    return b64encode(content.encode() if isinstance(content, str) else content).decode()
