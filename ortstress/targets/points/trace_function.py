"""Installs a thread's trace function, one thread at a time.

CPython 3.11 refuses a second `sys.settrace` while one is under way in any thread, and an audit hook
that is written in Python lets threads switch there.
"""

import _thread
import sys
from typing import Any

_installing = _thread.RLock()


def set_trace(function: Any) -> None:
    with _installing:
        sys.settrace(function)
