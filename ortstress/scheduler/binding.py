"""Opens the C core. Its constants, structures and functions are read from core/api.h, so they are declared once."""

import ctypes
import functools
import os
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

CORE_SOURCES = Path(__file__).parent / "core"
# As in "const int64_t* order", or "int64_t path, held[MAX_HELD]".
_DECLARATION = re.compile(r"\s*(?:const |volatile |extern )*(\w+\*?)\s*(.*)", re.DOTALL)
_NAME = re.compile(r"(\w+)((?:\[\w+\])*)")
_types: dict[str, Any] = {
    "void": None,
    "int64_t": ctypes.c_int64,
    "site_id": ctypes.c_int64,
    "uintptr_t": ctypes.c_void_p,
    "char": ctypes.c_char,
    "char*": ctypes.c_char_p,
    "void*": ctypes.c_void_p,
    "int*": ctypes.c_void_p,
}

# The header's constants and structures, by their names there.
api: Any = SimpleNamespace()


class CoreUnavailable(Exception):
    pass


def _declared(text: str) -> list[tuple[str, Any]]:
    """Each name with its type."""
    kind, names = _DECLARATION.findall(text)[0]
    base = _types[kind] if kind in _types else ctypes.POINTER(_types[kind.removesuffix("*")])
    return [(name, _array_of(base, lengths)) for name, lengths in _NAME.findall(names)]


def _array_of(kind: Any, lengths: str) -> Any:
    for length in reversed(re.findall(r"\w+", lengths)):
        kind *= int(length) if length.isdecimal() else getattr(api, length)
    return kind


def read_header(path: Path) -> str:
    """Adds its constants and structures to `api`, and returns it without its comments."""
    header = re.sub(r"//.*|#.*", "", path.read_text(encoding="utf-8"))
    vars(api).update({name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", header)})
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", header, re.DOTALL):
        fields = [field for line in body.split(";")[:-1] for field in _declared(line)]
        _types[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
        setattr(api, name, _types[name])
    return header


_HEADER = read_header(CORE_SOURCES / "api.h")


def core_path() -> str:
    path = os.environ.get("ORTSTRESS_CORE") or next(Path(__file__).parent.glob("_core*.so"), None)
    if path is None:
        raise CoreUnavailable("the C core was not built; reinstall ortstress")
    return str(path)


@functools.cache
def open_core() -> Any:
    """Every call releases the GIL, so a thread that parks in one keeps nobody out of Python."""
    path = core_path()
    try:
        library = ctypes.CDLL(path)
        core = SimpleNamespace()
        for head, parameters in re.findall(r"EXPORT ([^(;]+)(?:\(([^)]*)\))?;", _HEADER):
            ((name, kind),) = _declared(head)
            if name.startswith("audit_") and not core.sched_has_hooks():
                continue
            setattr(
                core, name, _function(library, name, kind, parameters) if parameters else kind.in_dll(library, name)
            )
    except (OSError, AttributeError, ValueError) as error:
        advice = "reinstall ortstress, or for a Python of another processor set ORTSTRESS_CORE to a core built for it"
        raise CoreUnavailable(f"the C core does not load ({error}); {advice}") from error
    return core


def _function(library: ctypes.CDLL, name: str, result: Any, parameters: str) -> Any:
    function = library[name]
    function.restype = result
    function.argtypes = [kind for parameter in parameters.split(",") for _, kind in _declared(parameter)]
    return function
