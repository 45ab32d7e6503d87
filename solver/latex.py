"""Equality of LaTeX answers, decided by math-verify in a process of its own.

Its time-outs work only on the main thread, and cannot interrupt a huge power. A process can be
stopped anywhere, and keeps SymPy out of the caller.
"""

import atexit
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from solver.errors import UserError

_lock = threading.Lock()
_worker: "subprocess.Popen[str] | None" = None


@lru_cache(maxsize=4096)
def same_value(answer: str, gold: str) -> bool:
    """An answer that cannot be worked out within the worker's limits is not the gold."""
    with _lock:
        try:
            reply = _ask(answer, gold)
        except BaseException:
            _stop()  # its late reply would answer the next question
            raise
        if reply:
            return reply.strip() == "true"
        if (status := _stop()) != -signal.SIGPROF:
            raise UserError(f"math-verify's process ended with status {status}")
        return False


def _ask(answer: str, gold: str) -> str:
    global _worker
    if _worker is None:
        # -P, or solver/numbers.py would shadow the standard module. Ctrl-C is for the caller.
        _worker = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("latex_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
    assert _worker.stdin
    assert _worker.stdout
    with suppress(BrokenPipeError):
        print(json.dumps([answer, gold]), file=_worker.stdin, flush=True)
    return str(_worker.stdout.readline())


@atexit.register
def _stop() -> int | None:
    global _worker
    worker, _worker = _worker, None
    if worker is None:
        return None
    worker.kill()
    worker.communicate()
    return worker.returncode
