"""Notes the exceptions that end up in a future, and whether anybody reads them."""

import functools
from concurrent.futures import Future
from typing import Any

from ortstress.adapters.world import UserThread, here

# By the future's id: the future, so that the id stays its own, the thread that set its exception, and that exception.
unread: dict[int, tuple[Any, UserThread, BaseException]] = {}


def watch_futures() -> None:
    future_class: Any = Future
    set_exception = Future.set_exception

    @functools.wraps(set_exception)
    def set_and_note(future: Any, exception: BaseException) -> None:
        # A reader that is waiting already will have it, unless it gives up first.
        if here.thread is not None and not vars(future).get("_has_reader"):
            unread[id(future)] = future, here.thread, exception
        set_exception(future, exception)

    future_class.set_exception = set_and_note
    future_class.result, future_class.exception = _reading(Future.result), _reading(Future.exception)


def _reading(real: Any) -> Any:
    @functools.wraps(real)
    def read(future: Any, timeout: float | None = None) -> Any:
        future._has_reader = True
        unread.pop(id(future), None)
        return real(future, timeout)

    return read
