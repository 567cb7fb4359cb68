"""The objects that a traced frame's next instruction will work on.

Python offers no way to read them, so they are read from the frame's memory. Where they lie is found by looking for a
known object in a frame of our own, and how many there are follows from the bytecode.
"""

import _ctypes
import ctypes
import dis
import functools
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

_WORD = ctypes.sizeof(ctypes.c_void_p)
# A frame object begins with its caller, and then points to the interpreter's own frame.
_INNER_FRAME = object.__basicsize__ + _WORD
# From Python 3.14, the lowest bits of a reference are flags. With both set, it is a plain number.
_FLAGS = 3
_LONGEST_HEADER = 24
_object_at = _ctypes.PyObj_FromPtr
_NEVER_FALL_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")


class Instruction(NamedTuple):
    name: str
    argument: int
    # A name or an operator, as `dis` shows it.
    text: str
    # The slot after the top of the stack, counted from the first variable.
    top: int


def _word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _slots_of(frame: FrameType) -> int:
    return _word_at(id(frame) + _INNER_FRAME)


def _find_first_slot(marker: object) -> int | None:
    """The marker is this frame's first variable."""
    inner = _slots_of(sys._getframe())
    for offset in range(0, _LONGEST_HEADER * _WORD, _WORD):
        if _word_at(inner + offset) & ~_FLAGS == id(marker):
            return offset
    return None


_FIRST_SLOT = _find_first_slot(object()) if sys.implementation.name == "cpython" else None


def objects_in(frame: FrameType, first: int, end: int) -> list[Any]:
    """Those in a range of its slots. None stands for an empty one."""
    address = _slots_of(frame) + (_FIRST_SLOT or 0) + first * _WORD
    return [
        _object_at(word & ~_FLAGS) if word > _FLAGS and word & _FLAGS != _FLAGS else None
        for word in map(_word_at, range(address, address + (end - first) * _WORD, _WORD))
    ]


@functools.cache
def instructions_of(code: CodeType) -> dict[int, Instruction] | None:
    """By offset. None if this interpreter's frames, or its bytecode, are not understood."""
    bytecode: Any = dis.Bytecode(code)
    listed: list[dis.Instruction] = list(bytecode)
    depths = _depths(listed, {each.target: each.depth + 1 + each.lasti for each in bytecode.exception_entries})
    if _FIRST_SLOT is None or depths is None or not all(0 <= depth <= code.co_stacksize for depth in depths.values()):
        return None
    variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    instructions: dict[int, Instruction] = {}
    following = None
    for each in reversed(listed):
        if each.offset in depths:
            text = each.argval if isinstance(each.argval, str) else each.argrepr
            own = Instruction(each.opname, each.arg or 0, text, variables + depths[each.offset])
            # Python 3.11 reports only the prefix of an instruction with a large argument.
            following = instructions[each.offset] = following if following and own.name == "EXTENDED_ARG" else own
    return instructions


def _depths(listed: list[dis.Instruction], handlers: dict[int, int]) -> dict[int, int] | None:
    """The depth of the stack before each instruction that can be reached. None if two ways there disagree."""
    places = {each.offset: place for place, each in enumerate(listed)}
    depths: dict[int, int] = {}
    waiting = [(0, 0), *handlers.items()]
    while waiting:
        offset, depth = waiting.pop()
        if offset in depths:
            if depths[offset] != depth:
                return None
            continue
        depths[offset], each = depth, listed[places[offset]]
        if each.opcode in dis.hasjrel:
            waiting.append((each.argval, depth + dis.stack_effect(each.opcode, each.arg, jump=True)))
        if not each.opname.startswith(_NEVER_FALL_THROUGH) and places[offset] + 1 < len(listed):
            # A generator begins with the value that was sent to it.
            effect = 1 if each.opname == "RETURN_GENERATOR" else dis.stack_effect(each.opcode, each.arg, jump=False)
            waiting.append((listed[places[offset] + 1].offset, depth + effect))
    return depths
