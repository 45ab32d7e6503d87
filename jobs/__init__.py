"""The commands, and the same operations for Python."""

from typing import TYPE_CHECKING

from solver.lazy import lazy_exports

if TYPE_CHECKING:
    from jobs.evaluation import evaluate
    from jobs.loaded_models import test_on_gsm8k
    from jobs.results import load_calls, load_results
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "evaluate": "jobs.evaluation",
            "test_on_gsm8k": "jobs.loaded_models",
            "load_calls": "jobs.results",
            "load_results": "jobs.results",
        },
    )

__all__ = ["evaluate", "load_calls", "load_results", "test_on_gsm8k"]
