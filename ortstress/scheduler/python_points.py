"""Points in Python code, through a trace function, so that the code carries no instrumentation of its own."""

import functools
import linecache
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ortstress.model.sites import Site, python_site


@functools.cache
def _line_site(code: CodeType, line: int) -> Site:
    return python_site(f"{code.co_qualname}: {linecache.getline(code.co_filename, line).strip()}")


def start_tracing(point: Callable[[Site], None], file: str) -> None:
    """Makes each line of that file a point, in the calling thread only."""

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            point(_line_site(frame.f_code, frame.f_lineno))
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        return on_line if code.co_filename == file and code.co_name != "__init__" else None

    sys.settrace(on_call)


def stop_tracing() -> None:
    sys.settrace(None)
