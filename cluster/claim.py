"""Keep a second writer off a live run, with nothing but files.

Each writer first writes a claim of its own and then looks for others, so of two that start together
at least one sees the other. A live claim changes every few seconds.
"""

import json
import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, Self

import psutil

from cluster.folder import Folder
from solver.errors import UserError

log = logging.getLogger("dualtrack")

BEAT_SECONDS = 2.0
STALE_SECONDS = 15.0


class Claim:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._name = f"claims/{uuid.uuid4().hex}.json"
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        self._beat()
        self._heart.start()
        try:
            for name in self._folder.names("claims"):
                if (other := f"claims/{name}") != self._name:
                    self._take_over(other)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heart.join()
        with suppress(UserError):  # it goes stale anyway
            self._folder.delete(self._name)

    def check(self) -> None:
        """A writer that was frozen for long may have been taken for dead."""
        if self._folder.read(self._name) is None:
            raise UserError(f"another driver has taken over {self._folder.location}")

    def _take_over(self, name: str) -> None:
        if (seen := self._folder.read(name)) is None:
            return
        owner = json.loads(seen)
        if _is_alive(owner) if owner["machine"] == _machine() else self._is_beating(name, seen):
            raise UserError(
                f"{self._folder.location} is being written by another driver "
                f"(process {owner['pid']} on {owner['host']})"
            )
        self._folder.delete(name)

    def _is_beating(self, name: str, seen: bytes) -> bool:
        """Watching for a change needs no agreement between clocks."""
        log.info("Waiting up to %.0f s to see if the last driver is still alive", STALE_SECONDS)
        deadline = time.monotonic() + STALE_SECONDS
        while (now := self._folder.read(name)) == seen and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
        return now not in (seen, None)

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with suppress(UserError):  # the next commit reports it
                self.check()
                self._beat()

    def _beat(self) -> None:
        owner = {
            "host": socket.gethostname(),
            "machine": _machine(),
            "pid": os.getpid(),
            "started": _started(psutil.Process()),
            "beat": time.time(),
        }
        self._folder.write(self._name, json.dumps(owner).encode())


def _machine() -> str:
    """Equal only where process ids mean the same: not across reboots or containers."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return boot.read().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return f"{socket.gethostname()} {psutil.boot_time():.0f}"


def _started(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()  # unmoved when the clock is set


def _is_alive(owner: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(owner["pid"])
        same = abs(_started(process) - owner["started"]) < 2
        return bool(same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
