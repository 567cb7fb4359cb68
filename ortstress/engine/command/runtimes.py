"""Tells a managed runtime, whose threads cannot be put under whole control, from a plain native program."""

import mmap
import os

from ortstress.scheduler.exchange import OrtUser

# By how the name of one of its libraries begins.
_BY_LIBRARY = {
    "libjvm.": "the JVM",
    "libcoreclr.": ".NET",
    "libmono": "Mono",
    "libnode.": "Node",
    "libpython": "Python",
    "libruby": "Ruby",
    "libjulia": "Julia",
}
# By a name that its executable exports to native modules.
_BY_EXPORT = {b"\0napi_create_function\0": "a JavaScript runtime", b"\0Py_Initialize\0": "Python"}
_GO_SECTION = ".go.buildinfo"


def runtime_of(user: OrtUser) -> str:
    """Empty for a native program."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    for library in map(os.path.basename, user.loaded):
        if found := next((name for start, name in _BY_LIBRARY.items() if library.startswith(start)), None):
            return found
    try:
        with open(user.executable, "rb") as file:
            binary = ELFFile(file)
            if binary.get_section_by_name(_GO_SECTION) is not None:
                return "Go"
            section = binary.get_section_by_name(".dynstr")
            names = section.data() if section else b""
    except (OSError, ELFError):
        return ""
    return next((name for export, name in _BY_EXPORT.items() if export in names), "")


def has_ort_inside(executable: str) -> bool:
    """Whether ORT's own code, and not only its name, seems to be in the file."""
    try:
        with open(executable, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(b"onnxruntime/core/session/inference_session.cc") >= 0
    except (OSError, ValueError):
        return False
