"""Join the cluster that we were started on, or start a quiet local one."""

import logging
import os
import secrets
import site
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import ray
from huggingface_hub.constants import HF_HOME
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from solver.errors import UserError, first_line

# Nobody reads a local session's metrics, and each time a daemon wakes, the engine's threads wait.
_FEW_REPORTS = {
    "enable_metrics_collection": False,
    "enable_timeline": False,
    "event_stats": False,
    "task_events_report_interval_ms": 0,
    "raylet_report_resources_period_milliseconds": 1000,
    "raylet_check_gc_period_milliseconds": 1000,
}
_RARE_POLLS = {
    "AUTOSCALER_UPDATE_INTERVAL_S": "60",
    "METRICS_RECORD_INTERVAL_S": "600",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",  # it then lists the log folder less often
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
}


@contextmanager
def ray_session() -> Iterator[None]:
    """A session that the caller already has is used, and left running."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            if address := os.environ.get("RAY_ADDRESS"):
                _join(address)
            else:
                _start_local(stack)
            stack.callback(ray.shutdown)
        yield


def _join(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"cannot join Ray at RAY_ADDRESS={address}: {first_line(error)}") from error


def quiet_environment(home: Path) -> dict[str, str]:
    """Under these variables, a Ray head listens on loopback only, needs a new token, and contacts
    nobody."""
    # Without this file in its home, a head asks the cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / ".ray").mkdir(mode=0o700)
    token = home / ".ray" / "auth_token"
    token.touch(mode=0o600)
    token.write_text(secrets.token_hex(32))
    return {
        "HOME": str(home),
        "HF_HOME": HF_HOME,
        "TRITON_HOME": os.environ.get("TRITON_HOME", str(Path.home())),  # compiled kernels
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # opting out still sends one report
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


def _start_local(stack: ExitStack) -> None:
    home = Path(stack.enter_context(TemporaryDirectory(prefix="dualtrack-")))
    code = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    environment = quiet_environment(home) | {"PYTHONPATH": os.pathsep.join(filter(None, code))}
    # This process read the loopback switch when it imported Ray.
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    tokens = AuthenticationTokenLoader.instance()
    tokens.reset_cache()
    stack.callback(tokens.reset_cache)
    with patch.dict(os.environ, environment | _RARE_POLLS):
        ray.init(
            "local",
            num_gpus=0 if sys.platform == "darwin" else None,  # Ray counts Apple's; we use CUDA
            include_dashboard=False,
            _system_config=dict(_FEW_REPORTS),
            logging_level=logging.ERROR,
        )
