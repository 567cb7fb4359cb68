"""What the worker asks of a scheduler, and the points that every scheduler finds in the guards."""

import functools
import linecache
import sys
import threading
import zlib
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

from ortstress.data.history import Call, History
from ortstress.data.trial import GUARD_MODULE, MODULE_SHIFT, STEP_ENTRY
from ortstress.profiling import guards

_GUARDS_FILE = guards.__file__
_guard_lines: dict[int, str] = {}


def named_site(name: str) -> int:
    """Sites in Python are named by their text, so they outlive edits elsewhere in the file."""
    site = GUARD_MODULE << MODULE_SHIFT | zlib.crc32(name.encode())
    _guard_lines[site] = name
    return site


LOCK_SITE = named_site("taking a guard's lock")
UNLOCK_SITE = named_site("releasing a guard's lock")


@functools.cache
def _line_site(code: CodeType, line: int) -> int:
    return named_site(f"{code.co_qualname}: {linecache.getline(_GUARDS_FILE, line).strip()}")


def describe_site(site: int, modules: Sequence[str]) -> str:
    if site == STEP_ENTRY:
        return "before the step"
    number, offset = divmod(site, 1 << MODULE_SHIFT)
    if 0 < number <= len(modules):
        return f"{modules[number - 1].split('.')[0]}+{offset:#x}"
    return _guard_lines.get(site, "a line of the guard")


class Uncontrolled:
    """Free-running threads."""

    controlled = False

    def Lock(self) -> Any:
        return threading.Lock()

    def Event(self) -> Any:
        return threading.Event()

    def enter(self, thread: int) -> None:
        """Join the trial. Under control, returns when it is this thread's turn."""

    def begin_step(self, thread: int, step: int) -> None:
        pass

    def end_step(self, call: Call) -> None:
        pass

    def leave(self) -> None:
        pass

    def report(self, history: History) -> None:
        pass


class Controlled(Uncontrolled):
    """Traces the guards in actor threads only, so that they carry no instrumentation of their own."""

    controlled = True

    def point(self, site: int) -> None:
        raise NotImplementedError

    def trace_guards(self) -> None:
        point = self.point

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            if event == "line":
                point(_line_site(frame.f_code, frame.f_lineno))
            return on_line

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            code = frame.f_code
            return on_line if code.co_filename == _GUARDS_FILE and code.co_name != "__init__" else None

        sys.settrace(on_call)

    def leave(self) -> None:
        sys.settrace(None)
