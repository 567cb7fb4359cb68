"""Where a function of the user's can be preempted: before each line, and within it before each access or call."""

import ast
import dis
import functools
import linecache
from dataclasses import dataclass, field
from types import CodeType

from ortstress.data.sites import Site, python_site

# By a part of the instruction's name, since the names differ between versions of Python. The first match counts.
_VERBS = (
    (("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF"), "writing"),
    (("DELETE_ATTR", "DELETE_SUBSCR", "DELETE_GLOBAL", "DELETE_DEREF"), "deleting"),
    (("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF", "BINARY_SUBSCR", "BINARY_SLICE"), "reading"),
    (("BINARY_OP", "COMPARE_OP", "CONTAINS_OP"), "computing"),
    (("FOR_ITER",), "the next item of"),
)
# Python 3.11 calls a built-in function in PRECALL, once that has been specialised.
_CALLS = ("PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX")
# CPython offers the GIL at calls, on entering a function, and at the end of a loop's round.
_OFFERS_GIL = (*_CALLS, "RESUME", "BEFORE_WITH", "FOR_ITER", "SEND")
# Enough to tell the expressions of a line apart.
_MAX_EXPRESSION = 40


@dataclass
class Sites:
    by_line: dict[int, Site] = field(default_factory=dict)
    by_offset: dict[int, Site] = field(default_factory=dict)
    # The offsets of the instructions at which CPython may switch threads.
    offers_gil: set[int] = field(default_factory=set)
    # The first line of each `while` loop, and whether the loop assigns nothing, and so can only be waiting.
    loops: dict[int, bool] = field(default_factory=dict)


# For each site of the user's code that this process has met: its name, its file and its line.
PLACES: dict[Site, tuple[str, str, int]] = {}
# Sites within a line, but not before a write. Most races that show there also show at the start of a line.
MINOR: set[Site] = set()
# Equal code objects may come from different files.
_known: dict[tuple[str, CodeType], Sites] = {}


def sites_of(code: CodeType, label: str) -> Sites:
    """`label` names the file alike on every machine."""
    key = code.co_filename, code
    if key not in _known:
        _known[key] = _find_sites(code, label)
    return _known[key]


@functools.cache
def syntax_of(path: str) -> ast.Module:
    """Empty for a module that is installed without its source."""
    return ast.parse("".join(linecache.getlines(path)))


def _find_sites(code: CodeType, label: str) -> Sites:
    def site(line: int, detail: str = "") -> Site:
        name = f"{label}:{line}{detail}"
        PLACES[python_site(name)] = name, code.co_filename, line
        return python_site(name)

    sites, previous = Sites(), ""
    for instruction in dis.get_instructions(code):
        span, name = instruction.positions, instruction.opname
        if name in _OFFERS_GIL or "JUMP_BACKWARD" in name:
            sites.offers_gil.add(instruction.offset)
        if span is not None and span.lineno:
            if span.lineno not in sites.by_line:
                sites.by_line[span.lineno] = site(span.lineno)
            if (verb := _verb(name)) and previous != "PRECALL":
                detail = f", before {verb} {_expression(code.co_filename, span)}"
                sites.by_offset[instruction.offset] = site(span.lineno, detail.rstrip())
                if verb != "writing":
                    MINOR.add(sites.by_offset[instruction.offset])
        previous = name
    sites.loops = {line: waits for line, waits in _loops_of(code.co_filename).items() if line in sites.by_line}
    return sites


def _verb(instruction: str) -> str:
    if instruction in _CALLS:
        return "calling"
    return next((verb for names, verb in _VERBS if instruction.startswith(names)), "")


def _expression(path: str, span: dis.Positions) -> str:
    end = span.end_col_offset if span.end_lineno == span.lineno else None
    # The columns count bytes.
    text = linecache.getline(path, span.lineno or 0).encode()[span.col_offset : end].decode(errors="replace").strip()
    return text if len(text) <= _MAX_EXPRESSION else f"{text[:_MAX_EXPRESSION]}…"


@functools.cache
def _loops_of(path: str) -> dict[int, bool]:
    return {
        loop.lineno: not any(isinstance(getattr(node, "ctx", None), ast.Store) for node in ast.walk(loop))
        for loop in ast.walk(syntax_of(path))
        if isinstance(loop, ast.While)
    }
