"""How far a run is: a live bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Self

from rich import progress

from cluster.rows import Row
from jobs.terminal import console

log = logging.getLogger("dualtrack")

_LINE_SECONDS = 15.0


class Progress:
    def __init__(self, total: int, earlier: Iterable[bool | None]) -> None:
        """`earlier` holds the verdicts of the rows that a resumed run already has."""
        self._total = total
        self._done = self._graded = self._right = self._errors = 0
        for correct in earlier:
            self._count(correct)
        self._resumed = self._done
        self._generated = self._committed_tokens = 0
        self._started: float | None = None
        self._last_line = time.monotonic()
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(20),
            progress.TextColumn("{task.description}"),
            console=console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("Starting replicas", total=total, completed=self._done)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._started:
            log.info(self._line())

    def committed(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._count(row["correct"])
            self._errors += row["error"] is not None
            self._committed_tokens += row["generated_tokens"]

    def tick(self, generated: int, solving: bool) -> None:
        now = time.monotonic()
        self._generated = generated
        if solving and not self._started:
            self._started = now
        if not self._started:
            return
        self._bar.update(self._task, completed=self._done, description=self._line())
        if self._bar.disable and now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            log.info(self._line())

    def _count(self, correct: bool | None) -> None:
        self._done += 1
        self._graded += correct is not None
        self._right += bool(correct)

    def _line(self) -> str:
        elapsed = max(1.0, time.monotonic() - (self._started or 0))
        parts = [f"{self._done}/{self._total} done"]
        if self._graded:
            parts.append(f"{self._right / self._graded:.1%} right")
        if self._errors:
            parts.append(f"{self._errors} failed")
        parts.append(f"{self._generated / elapsed:.0f} tokens/s")
        if (fresh := self._done - self._resumed) and self._done < self._total:
            left = elapsed / fresh * (self._total - self._done)
            # Problems in flight are partly done, which tokens show and rows do not.
            left *= min(1, self._committed_tokens / max(1, self._generated)) or 1
            parts.append(f"about {timedelta(seconds=round(left))} left")
        return ", ".join(parts)
