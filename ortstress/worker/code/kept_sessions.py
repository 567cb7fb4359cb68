"""Keeps the sessions that the code's set-up creates, if they are slow to create, for the set-ups that follow.

Each set-up still gets an object of its own, around the same native session. Those that calls create are never kept.
"""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

from ortstress.worker.code.guests import Guest, here

# Of CPU time. A session that costs less is about as cheap as the rest of a trial.
_WORTH_KEEPING_SECONDS = 0.03
# They lend ORT memory that goes with the state.
_LENDING_METHODS = ("add_initializer", "add_external_initializers", "add_external_initializers_from_files_in_memory")


class KeptSessions:
    def __init__(self) -> None:
        # By the order of their creation and their model: the attributes of each, as they were after it.
        self._attributes: dict[tuple[int, Any], dict[str, Any]] = {}
        self._created = 0
        self._is_safe = True

    @property
    def are_any(self) -> bool:
        return bool(self._attributes)

    @contextlib.contextmanager
    def during_set_up(self, host: Guest) -> Iterator[None]:
        import onnxruntime

        session_class, options_class = onnxruntime.InferenceSession, onnxruntime.SessionOptions
        create = session_class.__init__
        lending = {name: vars(options_class)[name] for name in _LENDING_METHODS if name in vars(options_class)}

        @functools.wraps(create)
        def create_or_reuse(session: Any, *arguments: Any, **keywords: Any) -> None:
            if here.guest is host:
                self._create_or_reuse(create, session, arguments, keywords)
            else:
                create(session, *arguments, **keywords)

        self._created = 0
        session_class.__init__ = create_or_reuse
        for name in lending:
            setattr(options_class, name, self._noting_loans(getattr(options_class, name)))
        try:
            yield
        finally:
            session_class.__init__ = create
            for name, method in lending.items():
                setattr(options_class, name, method)

    def _noting_loans(self, method: Any) -> Any:
        def lend(*arguments: Any, **keywords: Any) -> Any:
            self._is_safe = False
            return method(*arguments, **keywords)

        return lend

    def _create_or_reuse(self, create: Any, session: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        model = arguments[0] if arguments else keywords.get("path_or_bytes")
        self._created += 1
        key = self._created, len(model) if isinstance(model, bytes) else str(model)
        if key in self._attributes:
            vars(session).update(self._attributes[key])
            return
        began = time.thread_time()
        create(session, *arguments, **keywords)
        is_slow = time.thread_time() - began > _WORTH_KEEPING_SECONDS
        if is_slow and self._is_safe and not session.get_session_options().enable_profiling:
            # A model under a new temporary name each time must not fill the memory.
            self._attributes = {other: kept for other, kept in self._attributes.items() if other[0] != key[0]}
            self._attributes[key] = dict(vars(session))
