"""What both drivers offer, and how to tell ORT's errors from our own."""

import dis
from collections.abc import Mapping
from typing import Any, Protocol

from ortstress.model.plan import ProcessPlan, SessionPlan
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

    def bound_outputs(self, binding: Any, plan: SessionPlan) -> list[Any]: ...

    def set_log_level(self, level: int) -> None: ...

    def reap(self) -> None:
        """Release what finished asynchronous runs had to keep alive."""


class OrtFailure(RuntimeError):
    """A status that ORT's C API returned."""


def is_from_ort(error: BaseException) -> bool:
    """Any other exception in a step is a bug of ours, and must not become a finding."""
    kind = type(error)
    if kind is OrtFailure or "onnxruntime" in kind.__module__:
        return True
    # What pybind11 makes of the standard C++ exceptions, and of a message that is no text.
    is_translated = kind in (RuntimeError, UnicodeDecodeError, ValueError, IndexError, OverflowError) or (
        kind is MemoryError and "bad_alloc" in str(error)
    )
    return is_translated and _left_the_binding(error)


def _left_the_binding(error: BaseException) -> bool:
    """It came out of a call that ORT's Python wrapper made, not from the wrapper's checks of our arguments."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or not last.tb_frame.f_globals.get("__name__", "").startswith("onnxruntime."):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS"


def one_line(error: BaseException | str) -> str:
    return " ".join(str(error).split())[:2000]
