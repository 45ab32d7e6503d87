"""Start the real command, and compare what it leaves behind."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
STRATEGIES = Path(__file__).with_name("strategy_file.py")
# Sampled, since a random model's greedy text never reaches the end of a line.
SMALL = ["--max-steps", "2", "--set", "temperature=1", "--set", "feedback_tokens=8"]


def start(*arguments, **options):
    command = [sys.executable, "-m", "jobs", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def dualtrack(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def write_problems(path, questions):
    rows = ({"question": question, "answer": "#### 7"} for question in questions)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.3)  # most conditions read Parquet, on the cores that the run needs
    return value


def read(out, table="results"):
    """As a user would: with pandas alone."""
    rows = pd.read_parquet(f"{out}/{table}")
    keys = [key for key in ("experiment", "problem_id", "call") if key in rows]
    return rows.sort_values(keys, ignore_index=True)


def count_rows(out):
    return len(read(out)) if list(Path(out).glob("results/*.parquet")) else 0


def assert_same(first, second, ignore=()):
    for table, varying in (
        ("results", ["seconds", "replica", "cached_tokens", *ignore]),
        ("calls", []),
    ):
        left, right = (read(out, table).drop(columns=varying) for out in (first, second))
        assert len(left)
        pd.testing.assert_frame_equal(left, right, check_exact=False, atol=0.0011, rtol=0)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def environment(**changes):
    return {key: value for key, value in (os.environ | changes).items() if value is not None}
