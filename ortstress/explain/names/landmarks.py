"""Says where in a function an address is, by the check or the named call that comes next."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import capstone
from capstone.x86 import X86_OP_IMM, X86_REG_RIP

from ortstress.explain.names.binary import Binary
from ortstress.explain.names.messages import source_file

# Further on, what comes next says little about the address.
_MOST_INSTRUCTIONS = 16
_LONGEST_INSTRUCTION = 15


class _Path(NamedTuple):
    address: int
    instructions_left: int = _MOST_INSTRUCTIONS
    # The __FILE__ and __LINE__ loaded on the way.
    file: str = ""
    line: int = 0


def next_landmark(binary: Binary, address: int, name_at: Callable[[int], str]) -> str:
    """Follows both sides of each branch, up to the first call on each. Empty if none of those has a name."""
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = True
    paths = deque([_Path(address)])
    while paths:
        path = paths.popleft()
        code = binary.memory[path.address : path.address + _LONGEST_INSTRUCTION].tobytes()
        instruction = next(decoder.disasm(code, path.address, 1), None)
        if instruction is None or not path.instructions_left or instruction.mnemonic in ("ret", "ud2"):
            continue
        operand = instruction.operands[-1] if instruction.operands else None
        constant = operand.imm if operand and operand.type == X86_OP_IMM else 0
        path = path._replace(address=path.address + instruction.size, instructions_left=path.instructions_left - 1)
        if instruction.group(capstone.CS_GRP_CALL):
            if path.file and path.line:
                return f"before the check at {path.file}:{path.line}"
            if constant and (callee := name_at(constant)):
                return f"before a call to {callee}"
        elif instruction.group(capstone.CS_GRP_JUMP):
            if not instruction.mnemonic.endswith("jmp"):
                paths.append(path)
            if constant:
                paths.append(path._replace(address=constant))
        elif operand and instruction.mnemonic == "lea" and operand.mem.base == X86_REG_RIP:
            paths.append(path._replace(file=source_file(binary.text_at(path.address + operand.mem.disp)) or path.file))
        elif instruction.mnemonic == "mov" and constant > 0:
            paths.append(path._replace(line=constant))
        else:
            paths.append(path)
    return ""
