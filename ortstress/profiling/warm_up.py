"""Takes a twin's warm-up runs out of its trace, so that the trace holds live requests only."""

import os
import re
from collections import Counter
from typing import IO

from ortstress.profiling.windows import EVENT_CAP

_RUN_END = re.compile(rb'"name" ?: ?"model_run"')
_LOADED = re.compile(rb'"name" ?: ?"session_initialization"')
_START = re.compile(rb'"ts" ?: ?(\d+)')
_DURATION = re.compile(rb'"dur" ?: ?(\d+)')
_CUDA_KERNEL = re.compile(rb'"cat" ?: ?"Kernel"')
# Its name is the node's, the operator's and the shader's, joined by ampersands.
_WEBGPU_KERNEL = re.compile(rb'"cat" ?: ?"Api".*?"name" ?: ?"([^&"]*)')
_COPIED_BYTES = 1 << 20


def remove_warm_up(path: str, runs: int, has_device: bool) -> None:
    """ORT writes one event a line. The warm-up ran alone, so its host events directly follow those of loading."""
    partial = f"{path}.partial"
    try:
        with open(path, "rb") as source, open(partial, "wb") as target:
            lines = _copy_without(source, target, runs, has_device)
        # Older releases show that they dropped events only by the count, so a full trace stays as it is.
        if 0 < lines < EVENT_CAP:
            os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)


def _copy_without(source: IO[bytes], target: IO[bytes], runs: int, has_device: bool) -> int:
    """Returns the number of lines in the source, or 0 if the runs are not in it."""
    count, line = 0, b""
    webgpu_kernels = _webgpu_kernels_of(source, runs) if has_device else Counter()
    while not _LOADED.search(line):
        line, count = source.readline(), count + 1
        if not line:
            return 0
        target.write(line)
    while runs:
        line, count = source.readline(), count + 1
        if not line:
            return 0
        if _RUN_END.search(line):
            runs -= 1
    warm_until = _number(_START, line) + _number(_DURATION, line)
    while lines := source.readlines(_COPIED_BYTES):
        count += len(lines)
        if has_device:
            lines = [each for each in lines if not _is_warm_up_kernel(each, warm_until, webgpu_kernels)]
        target.writelines(lines)
    _drop_last_comma(target)
    return count


def _webgpu_kernels_of(source: IO[bytes], runs: int) -> Counter[bytes]:
    """How many of each node's kernels the first runs launched. WebGPU's clock is its own, so times cannot tell."""
    kernels: Counter[bytes] = Counter()
    all_runs = 0
    for line in source:
        if found := _WEBGPU_KERNEL.search(line):
            kernels[found[1]] += 1
        elif _RUN_END.search(line):
            all_runs += 1
    source.seek(0)
    return Counter({node: round(count * runs / max(runs, all_runs)) for node, count in kernels.items()})


def _is_warm_up_kernel(line: bytes, warm_until: int, webgpu_kernels: Counter[bytes]) -> bool:
    if found := _WEBGPU_KERNEL.search(line):
        webgpu_kernels[found[1]] -= 1
        return webgpu_kernels[found[1]] >= 0
    return bool(_CUDA_KERNEL.search(line)) and _number(_START, line) < warm_until


def _number(pattern: "re.Pattern[bytes]", line: bytes) -> int:
    found = pattern.search(line)
    return int(found[1]) if found else 0


def _drop_last_comma(target: IO[bytes]) -> None:
    """If the last event was one of those removed, the one before it still has its comma."""
    target.flush()
    with open(target.name, "r+b") as file:
        start = file.seek(max(0, target.tell() - 16))
        tail = file.read()
        file.seek(start)
        file.write(re.sub(rb",(\s*\]\s*)$", rb" \1", tail))
