"""The sessions of this process, and the socket that leads to them."""

import atexit
import contextlib
import copy
import ctypes
import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortstress.adapters.session_hook import PROVIDER_METHODS, Creation, OptionCall
from ortstress.errors import CannotRun
from ortstress.live.lttng import LIBRARY_VARIABLE
from ortstress.live.lttng.provider import load_provider
from ortstress.live.serving import Server
from ortstress.live.sink import INFO
from ortstress.live.target import Message
from ortstress.live.visitor import Visitor
from ortstress.live.wrap.tracer import ProgramTracer
from ortstress.live.wrap.visit import ProgramVisit
from ortstress.live.wrap.watched import Listener, Watched
from ortstress.live.wrap.window import loading
from ortstress.profiling.guards import Drain
from ortstress.profiling.twins import Twin, Twins, hold_for
from ortstress.profiling.windows import Session
from ortstress.text import file_name

# ORT's copy of a session's options lacks what these have added.
_REPEATED_CALLS = (*PROVIDER_METHODS, "register_custom_ops_library")


class Program:
    """A session may be dropped on any thread, at any allocation, so `_sessions` and `_audience` have no lock.

    Each is changed by single operations only, and copied before it is walked.
    """

    def __init__(self) -> None:
        self._sessions: dict[int, Watched] = {}
        self._audience: list[Listener] = []
        self._visits: list[ProgramVisit] = []
        self._numbers = itertools.count()
        self._naming = threading.RLock()
        # Held by the visit that has a detailed window open.
        self._twins_in_use = threading.Lock()
        self._server: Server | None = None
        self._tracer: ProgramTracer | None = None

    def sessions(self) -> list[Watched]:
        return list(self._sessions.copy().values())

    def before_load(self, creation: Creation) -> Callable[[], None] | None:
        """Returns what to call once the session has loaded."""
        session, calls = creation.session, creation.option_calls
        if isinstance(session, Twin):
            return None
        model = None
        with contextlib.suppress(OSError):
            model = hold_for(creation.model, creation.options)

        def after_load() -> None:
            twins = None
            if model is not None and model.is_unchanged:
                arguments = {
                    "providers": copy.deepcopy(creation.providers),
                    "provider_options": copy.deepcopy(creation.provider_options),
                    "disabled_optimizers": copy.copy(creation.disabled_optimizers),
                    "read_config_from_model": int(session._read_config_from_model),
                }
                twins = Twins(session, model, arguments, repeat=[each for each in calls if each[0] in _REPEATED_CALLS])
            self._watch(session, twins, calls)

        return after_load

    def adopt(self, session: Session) -> None:
        is_loaded = vars(session).get("_sess") is not None
        if is_loaded and session._ortstress is None and not isinstance(session, Twin):
            self._watch(session, None, [])

    def _watch(self, session: Session, twins: Twins | None, calls: list[OptionCall]) -> None:
        stem = file_name(Path(session._model_path or "model").stem).replace(".", "-")
        with self._naming:
            taken = {each.name for each in self.sessions() if each.session() is not session}
            names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            watched = Watched(next(name for name in names if name not in taken), session, twins, calls, self._audience)
            earlier = [number for number, each in self._sessions.copy().items() if each.session() is session]
            number = earlier[0] if earlier else next(self._numbers)
            self._sessions[number] = watched
        if not earlier:
            weakref.finalize(session, self._drop, number).atexit = False
        session._ortstress = watched
        self._tell("session_created", session=watched.name, providers=list(session.get_providers()))

    def _drop(self, number: int) -> None:
        self._tell("session_dropped", session=self._sessions.pop(number).name)

    def _tell(self, event: str, **fields: Any) -> None:
        for visit in tuple(self._visits):
            if visit.visitor.sink.wants(INFO, "session"):
                visit.visitor.log(INFO, "session", event, **fields)

    def describe(self) -> Message:
        return {"kind": "program", "sessions": [watched.name for watched in self.sessions()]}

    def receive(self, visitor: Visitor) -> ProgramVisit:
        visit = ProgramVisit(visitor, self.sessions, self._audience, self._twins_in_use, self._visits.remove)
        self._visits.append(visit)
        return visit

    def open_socket(self) -> None:
        with contextlib.suppress(OSError, RuntimeError, CannotRun):
            self._server = Server(self)

    def close_socket(self) -> None:
        if self._server is not None:
            self._server.stop()

    def start_tracer(self) -> None:
        library = os.environ.get(LIBRARY_VARIABLE)
        if not library or self._tracer is not None:
            return
        try:
            tracer = ProgramTracer(load_provider(Path(library)), self, self.sessions, self._audience)
            tracer.start()
            self._tracer = tracer
        except (CannotRun, RuntimeError) as error:  # the program goes on, but its owner must not wait for events
            print(f"ortstress: process {os.getpid()} cannot be traced: {error}", file=sys.stderr)

    def stop_tracer(self) -> None:
        if self._tracer is not None:
            self._tracer.stop()

    def start_afresh(self) -> None:
        """In a forked child, which has the parent's sessions, but none of its visitors or threads."""
        if self._server is not None:
            self._server.abandon()
            self._server = None
        # Destroying a twin here would write into the parent's trace, and wait for threads that the child lacks.
        inherited = (list(self._visits), self._tracer, [watched.guard for watched in self.sessions()])
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
        self._visits.clear()
        self._audience.clear()
        self._naming, self._twins_in_use = threading.RLock(), threading.Lock()
        for watched in self.sessions():
            watched.guard, watched.has_run = Drain(None, None), False
        self.open_socket()
        self._tracer = None
        self.start_tracer()


_starting = threading.RLock()


def this_program() -> Program:
    with _starting:
        return _start()


@functools.cache
def _start() -> Program:
    program = Program()
    program.open_socket()
    atexit.register(program.close_socket)
    program.start_tracer()
    atexit.register(program.stop_tracer)
    # A child that is forked while a twin loads would inherit ORT's locks, held by a thread that it lacks.
    # They are taken last to first, which is the order in which a loading twin takes them.
    for lock in (_starting, loading):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    os.register_at_fork(after_in_child=program.start_afresh)
    return program
