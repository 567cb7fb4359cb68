"""Writes functions that were given in Python as a file of code that a worker can import, and a case can carry."""

import ast
import enum
import functools
import inspect
import math
import sys
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ortstress.errors import BadInput
from ortstress.scheduler.python_sites import syntax_of
from ortstress.targets.loading.borrowed import functions_at

_HEAD = '''"""Written by ortstress.race: the test's functions, and the values that they capture."""

import functools
import importlib
import pathlib
import types

import numpy

from ortstress.targets.loading.borrowed import inner, named

HERE = pathlib.Path(__file__).parent
'''


class Harness:
    def __init__(self, file: Path) -> None:
        self.file = file
        # The folders from which the functions' modules are imported.
        self.roots: list[Path] = []
        self._lines: list[str] = []
        self._functions: dict[str, object] = {}
        # By id, so that what two functions share here they share in the worker too.
        self._variables: dict[int, tuple[object, str]] = {}

    def add(self, function: object) -> str:
        """Returns the name by which a scenario calls it."""
        if not callable(function):
            raise BadInput(f"race needs functions, and got {function!r}. Write `lambda state: state.method(...)`.")
        name = _title(function)
        while self._functions.setdefault(name, function) is not function:
            name += "'"
        self._lines.append(f"globals()[{name!r}] = {self._expression(function, name)}")
        return name

    def save(self) -> None:
        self.file.write_text("\n".join([_HEAD, *self._lines, ""]), encoding="utf-8")

    def _expression(self, value: Any, what: str) -> str:
        """`what` names the value in an error."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float({str(value)!r})"
        if value is None or kind in (bool, int, float, complex, str, bytes, range):
            return repr(value)
        if isinstance(value, PurePath):
            return f"pathlib.Path({str(value)!r})"
        if id(value) not in self._variables:
            self._define(value, what)
        return self._variables[id(value)][1]

    def _define(self, value: Any, what: str) -> None:
        variable = f"_{len(self._variables)}"
        self._variables[id(value)] = value, variable
        if isinstance(value, CellType):
            # Made before it is filled, since a function may capture itself.
            self._lines.append(f"{variable} = types.CellType()")
            self._lines.append(f"{variable}.cell_contents = {self._expression(value.cell_contents, what)}")
        else:
            self._lines.append(f"{variable} = {self._construction(value, what)}")

    def _construction(self, value: Any, what: str) -> str:
        kind, write = type(value), functools.partial(self._expression, what=what)
        if isinstance(value, ModuleType):
            return f"importlib.import_module({self._import_name(value)!r})"
        if found := self._by_name(value):
            return found
        if kind in (list, tuple, set, frozenset):
            return f"{kind.__name__}([{', '.join(map(write, value))}])"
        if kind is dict:
            return f"{{{', '.join(f'{write(key)}: {write(item)}' for key, item in value.items())}}}"
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            name = f"{self.file.stem}_array{self._variables[id(value)][1]}.npy"
            np.save(self.file.with_name(name), value)
            return f"numpy.load(HERE / {name!r})" + ("[()]" if isinstance(value, np.generic) else "")
        if isinstance(value, enum.Enum):
            return f"{write(kind)}[{value.name!r}]"
        if kind is functools.partial:
            return f"functools.partial({write(value.func)}, *{write(value.args)}, **{write(value.keywords)})"
        if kind is MethodType and isinstance(value.__self__, type):
            return f"{write(value.__self__)}.{value.__name__}"
        if kind is FunctionType:
            return self._inner_function(value)
        advice = "Define it at the top of the module" if kind is type else "Make it in the set-up function"
        raise BadInput(f"{what} is an instance of {kind.__name__}, which cannot be sent to the worker. {advice}.")

    def _by_name(self, value: Any) -> str:
        module = sys.modules.get(getattr(value, "__module__", None) or "")
        name = getattr(value, "__qualname__", "")
        found: object = module
        for part in name.split("."):
            found = getattr(found, part, None)
        if module is None or found is not value:
            return ""
        return f"named({self._import_name(module)!r}, {name!r})"

    def _inner_function(self, function: FunctionType) -> str:
        code, title = function.__code__, _title(function)
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if module is None or not Path(code.co_filename).is_file():
            raise BadInput(f"{title} has no source file for a worker to import. Define it in a module.")
        # pytest rewrites the body of a function, but only lambdas can share a line and a name.
        whole = _compiled(Path(code.co_filename).read_bytes())
        alike = [list(each.co_positions()) for each in functions_at(whole, code.co_name, code.co_firstlineno)]
        nth = alike.index(list(code.co_positions())) if list(code.co_positions()) in alike else 0
        cells = [
            f"{name!r}: {self._expression(cell, f'`{name}`, which {title} captures,')}"
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        ]
        defaults = [
            self._expression(each, f"a default of {title}") for each in (function.__defaults__, function.__kwdefaults__)
        ]
        place = f"{self._import_name(module)!r}, {code.co_name!r}, {code.co_firstlineno}, {nth}"
        return f"inner({place}, {{{', '.join(cells)}}}, {', '.join(defaults)})"

    def _import_name(self, module: ModuleType) -> str:
        """pytest and `python script.py` may have given it a name that no import finds."""
        file = getattr(module, "__file__", None)
        if file is None and module.__name__ == "__main__":
            raise BadInput("race needs functions that a worker can import. Define them in a file.")
        if file is None or not file.endswith(".py"):
            return module.__name__
        path = Path(file).resolve()
        parts, names = path.with_suffix("").parts, tuple(module.__name__.split("."))
        if path.stem == "__init__":
            parts = parts[:-1]
        if parts[-len(names) :] != names:
            names = parts[-1:]
        self.roots.append(Path(*parts[: -len(names)]))
        return ".".join(names)


@functools.lru_cache(maxsize=4)
def _compiled(source: bytes) -> CodeType:
    """By its text, since the file may be edited while this process lives."""
    return compile(source, "", "exec", dont_inherit=True)


def _title(function: Any) -> str:
    """A lambda goes by its body, as in "s.predict(1)"."""
    name = getattr(function, "__name__", None) or _title(getattr(function, "func", type(function)))
    if name != "<lambda>" or not inspect.isfunction(function):
        return str(name)
    code = function.__code__
    spans = set(code.co_positions())
    lambdas = [node for node in ast.walk(syntax_of(code.co_filename)) if isinstance(node, ast.Lambda)]
    for body in (node.body for node in lambdas):
        if (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in spans:
            return ast.unparse(body)
    return "lambda"
