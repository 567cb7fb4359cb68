"""Where a function of the user's can be preempted: before each line, and within it before each access or call."""

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType

from ortstress.model.sites import Site, python_site

# By a part of the instruction's name, since the names differ between versions of Python. The first match counts.
_VERBS = (
    (("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF"), "writing"),
    (("DELETE_ATTR", "DELETE_SUBSCR", "DELETE_GLOBAL", "DELETE_DEREF"), "deleting"),
    (("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF", "BINARY_SUBSCR", "BINARY_SLICE"), "reading"),
    (("BINARY_OP", "COMPARE_OP", "CONTAINS_OP"), "computing"),
    (("FOR_ITER",), "the next item of"),
    # Between the two locks of `with a, b`, for one.
    (("BEFORE_WITH",), "entering"),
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


def is_known(code: CodeType) -> bool:
    return (code.co_filename, code) in _known


@functools.cache
def compiled(path: str) -> CodeType:
    return compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)


@functools.cache
def syntax_of(path: str) -> ast.Module:
    """Empty for a module that is installed without its source."""
    return ast.parse("".join(linecache.getlines(path)))


def functions_in(code: CodeType) -> Iterator[CodeType]:
    """At any depth, with the bodies of classes."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from functions_in(constant)


def nodes_of(code: CodeType) -> list[ast.AST]:
    """Those that reach into the function's lines."""
    lines = [line for _, _, line in code.co_lines() if line] or [0]
    first, last = min(lines), max(lines)
    nodes: list[ast.AST] = [syntax_of(code.co_filename)]
    for node in nodes:
        for child in ast.iter_child_nodes(node):
            if getattr(child, "lineno", last) <= last and getattr(child, "end_lineno", first) >= first:
                nodes.append(child)
    return nodes


def _find_sites(code: CodeType, label: str) -> Sites:
    def site_at(line: int, detail: str = "") -> Site:
        name = f"{label}:{line}{detail}"
        site = python_site(name)
        PLACES[site] = name, code.co_filename, line
        return site

    sites, previous, has_loop = Sites(), "", False
    source, entered_lines = linecache.getlines(code.co_filename), set[int | None]()
    # `dis.get_instructions` takes five times as long.
    for number, (opcode, span) in enumerate(zip(code.co_code[::2], code.co_positions(), strict=False)):
        name, offset, line = dis.opname[opcode], 2 * number, span[0]
        if name == "CACHE":
            continue
        has_loop |= "JUMP_BACKWARD" in name
        if name in _OFFERS_GIL or "JUMP_BACKWARD" in name:
            sites.offers_gil.add(offset)
        if line and line not in sites.by_line:
            sites.by_line[line] = site_at(line)
        # The start of a line stands for its first `with`.
        is_first_with = name == "BEFORE_WITH" and line not in entered_lines
        entered_lines |= {line} if is_first_with else set()
        if line and (verb := _verb(name)) and previous != "PRECALL" and not is_first_with:
            sites.by_offset[offset] = site_at(line, f", before {verb} {_expression(source, line, *span[1:])}".rstrip())
            if verb not in ("writing", "entering"):
                MINOR.add(sites.by_offset[offset])
        previous = name
    if has_loop:
        loops = [node for node in nodes_of(code) if isinstance(node, ast.While) and node.lineno in sites.by_line]
        sites.loops = {loop.lineno: _assigns_nothing(loop) for loop in loops}
    return sites


@functools.cache
def _verb(instruction: str) -> str:
    if instruction in _CALLS:
        return "calling"
    return next((verb for names, verb in _VERBS if instruction.startswith(names)), "")


def _expression(source: list[str], line: int, last_line: int | None, begin: int | None, end: int | None) -> str:
    # The columns count bytes.
    whole = "".join(source[line - 1 : line]).encode()
    text = whole[begin : end if last_line == line else None].decode(errors="replace").strip()
    return text if len(text) <= _MAX_EXPRESSION else f"{text[:_MAX_EXPRESSION]}…"


def _assigns_nothing(loop: ast.While) -> bool:
    return not any(isinstance(getattr(node, "ctx", None), ast.Store) for node in ast.walk(loop))
