"""Finds a test's functions again in the worker, for the file that `ortstress.race` writes."""

import functools
import importlib
from types import CellType, CodeType, FunctionType
from typing import Any

from ortstress.scheduler.python_sites import compiled, functions_in


def named(module: str, qualified_name: str) -> Any:
    return functools.reduce(getattr, qualified_name.split("."), importlib.import_module(module))


def inner(
    module: str,
    name: str,
    line: int,
    nth: int,
    cells: dict[str, CellType],
    defaults: tuple[Any, ...] | None = None,
    keyword_defaults: dict[str, Any] | None = None,
) -> FunctionType:
    """A lambda, or a function defined inside another: the `nth` of that name that begins on the line."""
    home = importlib.import_module(module)
    code = functions_at(compiled(home.__file__ or ""), name, line)[nth]
    function = FunctionType(code, vars(home), name, defaults, tuple(cells[each] for each in code.co_freevars))
    function.__kwdefaults__ = keyword_defaults
    return function


def functions_at(module: CodeType, name: str, line: int) -> list[CodeType]:
    return [code for code in functions_in(module) if (code.co_name, code.co_firstlineno) == (name, line)]
