"""Concurrency stress testing for ONNX Runtime. Only the names in `__all__` are public."""

import importlib
import os
from typing import TYPE_CHECKING, Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from ortstress.errors import OrtStressError
    from ortstress.live.wrap import wrap
    from ortstress.profiling.config import ProfilingConfig
    from ortstress.profiling.drop_in import ProfiledSession
    from ortstress.racing import race
    from ortstress.testing import interleavings

__version__ = "0.1.0"
__all__ = ["OrtStressError", "ProfiledSession", "ProfilingConfig", "interleavings", "race", "wrap"]

# Imported on first use: workers and `--help` load this package too, and need none of them.
_HOMES = {
    "OrtStressError": "ortstress.errors",
    "ProfiledSession": "ortstress.profiling.drop_in",
    "ProfilingConfig": "ortstress.profiling.config",
    "interleavings": "ortstress.testing",
    "race": "ortstress.racing",
    "wrap": "ortstress.live.wrap",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ortstress' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
