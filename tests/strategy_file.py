"""A user's own strategy, with which tests decide when a run is half-way and what kills it."""

import asyncio
import os
from dataclasses import dataclass, replace
from pathlib import Path

import ray

import solver
from solver.strategies import DualTrack


@dataclass(frozen=True)
class Gated(DualTrack):
    gate: str = ""

    async def solve(self, question, models):
        solution = await super().solve(question, models)
        gate = Path(self.gate)
        if "late" in question and not (gate / "open").exists():
            (gate / f"{os.getpid()}.{ray.get_runtime_context().get_node_id()}.waiting").touch()
            while not (gate / "open").exists():
                await asyncio.sleep(0.05)
        if "poison" in question and not (gate / "antidote").exists():
            os._exit(1)
        return solution


@dataclass(frozen=True)
class SaysWhere(DualTrack):
    async def solve(self, question, models):
        details = {"code": solver.__file__, "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
        return replace(await super().solve(question, models), details=details)
