from collections.abc import Mapping
from typing import Any, Protocol

from ortstress.data.plan import ProcessPlan, SessionPlan
from ortstress.profiling.windows import Session


class Driver(Protocol):
    version: str
    library: str
    build_info: str
    providers: list[str]
    features: list[str]

    def configure(self, process: ProcessPlan) -> None:
        """Called once per process, before any session exists."""

    def open(self, plan: SessionPlan, prefix: str | None) -> Session: ...

    def run_options(self) -> Any: ...

    def bind(self, binding: Any, plan: SessionPlan, feed: Mapping[str, Any]) -> None:
        """Bind the inputs, and every output to the CPU."""

    def set_log_level(self, level: int) -> None: ...

    def reap(self) -> None:
        """Release what finished asynchronous runs had to keep alive."""


def is_from_ort(error: BaseException) -> bool:
    """Any other exception in a step is a bug of ours, and must not become a finding."""
    kind = type(error)
    return kind in (RuntimeError, UnicodeDecodeError) or "onnxruntime" in kind.__module__


def one_line(error: BaseException | str) -> str:
    return " ".join(str(error).split())[:2000]
