"""One life of the user's state: the import and the set-up, some calls, the check, and the end of its threads."""

import asyncio
import concurrent.futures
import copy
import dis
import functools
import gc
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from types import FrameType, ModuleType
from typing import Any

import ortstress
from ortstress.data.code import EVERYTHING
from ortstress.data.sites import python_site
from ortstress.data.steps import CallCode
from ortstress.errors import BadInput, suggest
from ortstress.scheduler.control import Control
from ortstress.worker.code.guests import Guest, Stuck, acting_as
from ortstress.worker.code.idling import Spells
from ortstress.worker.code.leftovers import Leftovers
from ortstress.worker.code.loader import Loader
from ortstress.worker.code.trace_function import set_trace
from ortstress.worker.code.tracing import Tracer
from ortstress.worker.code.values import Result, result_of, result_of_error
from ortstress.worker.code.world import World, started

# A result that is a shared buffer can change before its caller has read it.
RETURNED = python_site("the return, before the caller reads the result")
_RAISE = dis.opmap["RAISE_VARARGS"]
_PLUMBING = (os.path.dirname(ortstress.__file__) + os.sep, "<frozen importlib")


@dataclass
class Ending:
    # What `check` raised, and what the started threads did.
    failed_check: Result | None = None
    thread_errors: list[tuple[Guest, Result]] = field(default_factory=list)


class Life:
    def __init__(self, loader: Loader, world: World, tracer: Tracer | None, names: Sequence[str]) -> None:
        self.world = world
        self.callers = [Guest(world, name, is_caller=True) for name in names]
        self.spells = Spells(world)
        self._loader = loader
        self._tracer = tracer
        self._host = Guest(world, "the set-up", is_caller=True)
        self._host.ident = threading.get_ident()
        self._leftovers = Leftovers()
        self._state: tuple[Any, ...] = ()
        self._functions: dict[str, Callable[..., Any]] = {}
        if tracer is not None:
            world.trace = tracer.start
        world.callers = [self._host]
        try:
            with acting_as(self._host), loader.sessions.during_set_up(self._host):
                self._set_up()
        except BadInput:
            self.close()
            raise

    def begin(self, control: Control) -> None:
        self.world.begin(control, self.callers)

    def _set_up(self) -> None:
        plan = self._loader.plan
        module = self._attempt("file" if plan.file else "module", "importing it", self._loader.load)
        if self._loader.loads == 1 and plan.reimports < EVERYTHING:
            for guest in started:
                guest.is_permanent = True
        if plan.setup is not None:
            self._state = (self._attempt("setup", plan.setup, _find(module, plan.setup, "setup")),)
        called = [step.action for thread in plan.program for step in thread.steps]
        for name in {action.function for action in called if isinstance(action, CallCode)}:
            self._functions[name] = self._bind(module, name, "call")
        if plan.check is not None:
            self._functions[plan.check] = self._bind(module, plan.check, "check")

    def _attempt(self, key: str, what: str, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except Stuck:
            where = self.world.blockages[0].where
            raise BadInput(f"{key}: {what} never ends: it waits at {where}, and nothing is left to wake it.") from None
        except BaseException as error:
            raise BadInput(f"{key}: {what} fails:\n{indent(users_traceback(error), '  ')}") from None

    def _bind(self, module: ModuleType, name: str, key: str) -> Callable[..., Any]:
        """A function of the module, which is given the state, or else a method of the state."""
        if self._state and _lookup(module, name) is None and callable(method := _lookup(self._state[0], name)):
            return method  # type: ignore[no-any-return]
        return functools.partial(_find(module, name, key, *self._state), *self._state)

    def call(self, guest: Guest, action: CallCode, number: int) -> Result:
        """On the guest's own thread. `number` chooses the argument."""
        arguments = copy.deepcopy(action.args[number : number + 1])
        guest.ident, outer_trace = threading.get_ident(), sys.gettrace()
        with acting_as(guest):
            try:
                if self._tracer is not None:
                    self._tracer.start(guest)
                value = _finished(self._functions[action.function](*arguments))
                set_trace(None)
                self.world.control.point(RETURNED)
                result = result_of(value)
            except BaseException as error:
                set_trace(None)
                result = result_of_error(error, users_traceback(error))
                result.is_raised_on_purpose = self._is_on_purpose(error)
            finally:
                set_trace(outer_trace)
        self.world.note_progress()
        is_stuck = any(blockage.guest is guest for blockage in self.world.blockages)
        return Result(is_stuck=True) if is_stuck else result

    def _is_on_purpose(self, error: BaseException) -> bool:
        last = error.__traceback__
        while last is not None and last.tb_next is not None:
            last = last.tb_next
        if last is None or isinstance(error, AssertionError):
            return False
        code = last.tb_frame.f_code
        return code.co_code[last.tb_lasti] == _RAISE and self._loader.label_of(code.co_filename) is not None

    def let_started_threads_run(self, guest: Guest, seconds: float = 0.0) -> None:
        if not started:
            return
        if self.world.control.current_thread() is None:
            self.world.settle()
            return
        try:
            guest.sleep(seconds)
        except Stuck:
            return

    def end(self, guest: Guest | None = None, checks: bool = True) -> Ending:
        """After the last call, on the thread that made it if `guest` is given."""
        guest, ending, check = guest or self._host, Ending(), self._loader.plan.check
        self.world.callers, guest.is_done = [guest], False
        self.let_started_threads_run(guest)
        if check is not None and checks:
            with acting_as(guest):
                try:
                    if self._functions[check]() is False:
                        raise AssertionError("it returned False")
                except Stuck:
                    ending.failed_check = result_of_error(AssertionError("it never returns"), "")
                except BaseException as error:
                    ending.failed_check = result_of_error(error, users_traceback(error))
        guest.is_done = True
        for thread, raised in self.world.errors:
            ending.thread_errors.append((thread, result_of_error(raised, users_traceback(raised))))
        return ending

    def close(self) -> None:
        """Ends the threads that run the user's code. A library's own may be needed again, and are left."""
        world = self.world
        world.callers, world.trace = [], lambda guest, frame: None
        frames = sys._current_frames()
        for guest in started[:]:
            if not guest.is_permanent and self._runs_users_code(frames.get(guest.ident)):
                guest.is_dismissed = True
                guest.wake()
        del frames
        world.settle()
        world.errors.clear()
        self._state, self._tracer = (), None
        self._functions.clear()
        self._loader.forget()
        self._leftovers.remove()
        # Automatic collection is off, so all that this life made is still young. An executor's threads end with it.
        gc.collect(0)
        world.settle()

    def _runs_users_code(self, frame: FrameType | None) -> bool:
        loader = self._loader
        while frame is not None:
            code, file = frame.f_code, frame.f_code.co_filename
            is_users = loader.label_of(file) is not None and (loader.is_own(file) or loader.is_reimported(file))
            if is_users or code.co_qualname in ("Timer.run", "scheduler.run"):
                return True
            frame = frame.f_back
        return False


def _finished(value: Any) -> Any:
    """What a caller would go on to get from it."""
    if inspect.iscoroutine(value):
        return asyncio.run(value)
    if isinstance(value, concurrent.futures.Future):
        return value.result()
    return list(value) if inspect.isgenerator(value) else value


def _lookup(owner: Any, dotted: str) -> Any:
    if hasattr(owner, dotted):
        return getattr(owner, dotted)  # `race` names a lambda by its body
    return functools.reduce(lambda found, name: getattr(found, name, None), dotted.split("."), owner)


def _find(module: ModuleType, name: str, key: str, *state: Any) -> Callable[..., Any]:
    function: Callable[..., Any] | None = _lookup(module, name)
    if function is None or not callable(function):
        known = [each for owner in (module, *state) for each in dir(owner) if not each.startswith("_")]
        functions = [each for each in known if callable(getattr(module, each, len))]
        where = os.path.basename(module.__file__ or module.__name__)
        raise BadInput(f"{key}: {where} has no function '{name}'. {suggest(name, functions)}")
    return function


def users_traceback(error: BaseException) -> str:
    """Without ortstress's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(_PLUMBING)]
    return "".join(summary.format()).rstrip()
