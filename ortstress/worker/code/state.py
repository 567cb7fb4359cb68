"""The user's state, and the functions that are called on it. It needs no scheduler, so a load uses it alone."""

import asyncio
import concurrent.futures
import copy
import functools
import inspect
import os
from collections.abc import Callable
from textwrap import indent
from types import ModuleType
from typing import Any

from ortstress.data.steps import CallCode
from ortstress.errors import BadInput, suggest
from ortstress.worker.code.loader import Loader
from ortstress.worker.code.observations import Request
from ortstress.worker.code.raising import result_of_raised, users_traceback
from ortstress.worker.code.values import Result, result_of


class State:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._state: tuple[Any, ...] = ()
        self._functions: dict[str, Callable[..., Any]] = {}
        # The scenario's key for what is being set up, and words for it.
        self.stage = "", ""

    def set_up(self) -> None:
        plan = self._loader.plan
        module = self._attempt("file" if plan.file else "module", "importing it", self._loader.load)
        if plan.setup is not None:
            self._state = (self._attempt("setup", plan.setup, _find(module, plan.setup, "setup")),)
        called = [step.action for thread in plan.program for step in thread.steps]
        for name in sorted({action.function for action in called if isinstance(action, CallCode)}):
            self._functions[name] = self._bind(module, name, "call")
        if plan.check is not None:
            self._functions[plan.check] = self._bind(module, plan.check, "check")

    def _attempt(self, key: str, what: str, function: Callable[[], Any]) -> Any:
        self.stage = key, what
        try:
            return function()
        except BaseException as error:
            raise BadInput(f"{key}: {what} fails:\n{indent(users_traceback(error), '  ')}") from None

    def _bind(self, module: ModuleType, name: str, key: str) -> Callable[..., Any]:
        """A function of the module, which is given the state, or else a method of the state."""
        if self._state and _lookup(module, name) is None and callable(method := _lookup(self._state[0], name)):
            return method  # type: ignore[no-any-return]
        return functools.partial(_find(module, name, key, *self._state), *self._state)

    def call(self, request: Request, before: Callable[[], None], after: Callable[[bool], None]) -> Result:
        """`before` and `after` enclose the user's own lines. `after` is told whether the call returned."""
        assert isinstance(request.action, CallCode)
        arguments = copy.deepcopy(request.action.args[request.input : request.input + 1])
        try:
            before()
            value = _finished(self._functions[request.function](*arguments))
            after(True)
            return result_of(value)
        except BaseException as error:
            after(False)
            return result_of_raised(error)

    def check(self) -> Result | None:
        """What it raised, if there is a check and it fails."""
        name = self._loader.plan.check
        try:
            if name is not None and self._functions[name]() is False:
                raise AssertionError("it returned False")
        except BaseException as error:
            return result_of_raised(error)
        return None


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
