"""Reads the native stacks that scheduler/core/stacks.c wrote to a dying worker's stderr."""

import re
from collections.abc import Mapping

from ortstress.model.history import Frame, Stack

_STACK = re.compile(r"^Native thread (\d+)( \(crashed\))?:\n((?:  .*\+0x[0-9a-f]+\n)+)", re.MULTILINE)
_FRAME = re.compile(r"  (.*)\+(0x[0-9a-f]+)\n")


def read_stacks(stderr: str, threads_by_tid: Mapping[int, int]) -> list[Stack]:
    return [
        Stack(
            threads_by_tid.get(int(tid)),
            bool(crashed),
            [Frame(library, int(offset, 16)) for library, offset in _FRAME.findall(frames)],
        )
        for tid, crashed, frames in _STACK.findall(stderr)
    ]
