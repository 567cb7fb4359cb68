"""The user's state, and the functions that are called on it. It needs no scheduler, so a load uses it alone."""

import concurrent.futures
import copy
import functools
import inspect
import os
from collections.abc import Callable
from textwrap import indent
from types import ModuleType
from typing import Any

from ortstress.errors import BadInput, suggest
from ortstress.model.steps import CallCode, SendRequest
from ortstress.targets.awaiting import Awaited, awaited
from ortstress.targets.judging.observations import Request
from ortstress.targets.judging.raising import result_of_raised, users_traceback
from ortstress.targets.judging.values import Result, result_of
from ortstress.targets.loading.loader import Loader
from ortstress.targets.web import REFUSALS, AsgiApp, WsgiApp, app_of


class State:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._state: tuple[Any, ...] = ()
        self._app: AsgiApp | WsgiApp | None = None
        self._functions: dict[str, Callable[..., Any]] = {}
        # The scenario's key for what is being set up, and words for it.
        self.stage = "", ""

    def set_up(self) -> None:
        plan = self._loader.plan
        module = self._attempt("file" if plan.file else "module", "importing it", self._loader.load)
        if plan.setup is not None:
            self._state = (self._attempt("setup", plan.setup, _find(module, plan.setup, "setup")),)
        if plan.app is not None:
            found = _find(module, plan.app, "app")
            app = self._app = self._attempt("app", plan.app, lambda: app_of(found))
            self._attempt("app", f"the start of {plan.app}", app.start)
            self._state = (app.app,)
        called = [step.action for thread in plan.program for step in thread.steps]
        for name in sorted({action.function for action in called if isinstance(action, CallCode)}):
            self._functions[name] = self._bind(module, name, "call")
        if plan.check is not None:
            self._functions[plan.check] = self._bind(module, plan.check, "check")

    def _attempt(self, key: str, what: str, function: Callable[[], Any]) -> Any:
        self.stage = key, what
        try:
            return awaited(function())
        except BaseException as error:
            raise BadInput(f"{key}: {what} fails:\n{indent(users_traceback(error), '  ')}") from None

    def _bind(self, module: ModuleType, name: str, key: str) -> Callable[..., Any]:
        """A function of the module, which is given the state, or else a method of the state."""
        if self._state and _lookup(module, name) is None and callable(method := _lookup(self._state[0], name)):
            return method  # type: ignore[no-any-return]
        return functools.partial(_find(module, name, key, *self._state), *self._state)

    def call(
        self, request: Request, watch: Awaited, before: Callable[[Any], None], after: Callable[[list[Any]], None]
    ) -> Result:
        """`before` and `after` enclose the user's own lines. One is given the function, the other its value if any."""
        action = request.action
        if isinstance(action, SendRequest):
            assert self._app is not None
            function: Callable[[], Any] = functools.partial(self._app.send, action, watch)
        else:
            assert isinstance(action, CallCode)
            arguments = copy.deepcopy(action.args[request.input : request.input + 1])
            function = functools.partial(self._functions[action.function], *arguments)
        try:
            before(function)
            value = _finished(function(), watch)
            after([value])
            result = result_of(value)
        except BaseException as error:
            after([])
            return result_of_raised(error)
        result.is_refusal = isinstance(action, SendRequest) and value["status"] in REFUSALS
        return result

    def shut_down(self) -> Result | None:
        """What the app's shutdown raised, if anything."""
        try:
            if self._app is not None:
                self._app.stop()
        except BaseException as error:
            return result_of_raised(error)
        return None

    def check(self) -> Result | None:
        """What it raised, if there is a check and it fails."""
        name = self._loader.plan.check
        try:
            if name is not None and awaited(self._functions[name]()) is False:
                raise AssertionError("it returned False")
        except BaseException as error:
            return result_of_raised(error)
        return None


def _finished(value: Any, watch: Awaited) -> Any:
    """What a caller would go on to get from it."""
    value = awaited(value, watch)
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
