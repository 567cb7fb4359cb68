"""What one life of the code registers with the standard library. Over thousands of lives it would pile up."""

import atexit
import functools
import logging
from collections.abc import Callable
from typing import Any

from ortstress.worker.code.guests import here

_REAL_REGISTER = atexit.register
# Each would keep its state, with its sessions and their threads, for ever.
_exit_functions: list[Callable[..., object]] = []


class Leftovers:
    def __init__(self) -> None:
        _watch_exit_functions()
        _exit_functions.clear()
        self._handlers = {handler for logger in _loggers() for handler in logger.handlers}

    def remove(self) -> None:
        while _exit_functions:
            atexit.unregister(_exit_functions.pop())
        for logger in _loggers():
            logger.handlers = [handler for handler in logger.handlers if handler in self._handlers]


def _loggers() -> list[logging.Logger]:
    named = logging.root.manager.loggerDict.values()
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger) and logger.handlers)]


@functools.cache
def _watch_exit_functions() -> None:
    def register(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if here.guest is not None:
            _exit_functions.append(function)
        return _REAL_REGISTER(function, *arguments, **keywords)

    vars(atexit)["register"] = register
