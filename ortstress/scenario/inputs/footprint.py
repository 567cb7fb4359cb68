"""What inputs will take in memory, worked out from their shapes so that too much is refused before it is made."""

import math
from collections.abc import Sequence

from ortstress.model.memory_limit import byte_size, memory_limit
from ortstress.scenario import limits
from ortstress.scenario.inputs.unfit import Unfit

# What Python and a .npz file spend on each tensor of a sequence, and on each entry of a map.
ITEM_BYTES = 1024
ENTRY_BYTES = 256


def tensor_bytes(shape: Sequence[int], item_bytes: int, remedy: str) -> int:
    """Raises Unfit if it is over the limit. So is an empty tensor whose other axes are, since outputs follow those."""
    if (size := math.prod(size or 1 for size in shape) * item_bytes) > limits.TENSOR_BYTES:
        limit = byte_size(limits.TENSOR_BYTES)
        raise Unfit(f"takes {byte_size(size)} at shape {list(shape)}, over the limit of {limit} for a tensor. {remedy}")
    return size if all(shape) else 0


def check_texts(shape: Sequence[int], longest: int) -> None:
    remedy = "Each string takes the room of the longest: give fewer, or shorter ones."
    check_set(tensor_bytes(shape, 4 * longest, remedy), remedy)


def check_set(size: int, remedy: str) -> None:
    _check(size, limits.MEMORY_PARTS_FOR_A_SET, "takes", "one set of inputs", remedy)


def check_all_sets(size: int, remedy: str) -> None:
    _check(size, limits.MEMORY_PARTS_FOR_ALL_SETS, "take", "a session's inputs together", remedy)


def _check(size: int, parts: int, verb: str, what: str, remedy: str) -> None:
    memory = memory_limit()
    if size > memory.size // parts:
        limit = f"{byte_size(memory.size // parts)} for {what}, which is 1/{parts} of {memory}"
        raise Unfit(f"{verb} {byte_size(size)} of memory, over the limit of {limit}. {remedy}")
