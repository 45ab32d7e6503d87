"""Ray: the session, the replica actors, the driver that feeds them, and the results store."""

import os

# Read when Ray is imported. Under `uv run` it would upload the directory and relaunch its workers.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
