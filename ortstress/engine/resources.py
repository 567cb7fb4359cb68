"""Recognises failures that come from this machine running short, so that ORT is not blamed."""

import os
import re
import resource
from collections.abc import Sequence
from pathlib import Path

import psutil

from ortstress.checks.evidence import Symptom
from ortstress.errors import CannotRun

_NO_MEMORY = re.compile(
    r"bad_alloc|Failed to allocate memory|out of memory|Cannot allocate memory|pthread_create failed", re.I
)
_PROBE_BYTES = 1 << 20


def rule_out_shortage(symptoms: Sequence[Symptom], stderr: str, traces: Path, pid: int) -> None:
    if any(symptom.kind.startswith("trace_") for symptom in symptoms):
        _require_disk_space(traces)
    texts = [symptom.message for symptom in symptoms] + [stderr] * any(s.kind == "crash" for s in symptoms)
    if any(map(_NO_MEMORY.search, texts)) and _may_be_short(pid, texts):
        raise CannotRun("a worker ran out of memory or threads. That is no finding against ORT: use fewer or smaller.")


def _require_disk_space(folder: Path) -> None:
    """ORT ignores errors when it writes a trace, so a full disk looks like a broken profiler."""
    largest = max((entry.stat().st_size for entry in os.scandir(folder)), default=0)
    probe = folder / "probe"
    try:
        with probe.open("wb") as file:
            file.write(bytes(_PROBE_BYTES))
            file.truncate(max(_PROBE_BYTES, largest + 1))  # finds a limit on file size too
    except OSError as error:
        advice = "Free some space, or point TMPDIR elsewhere. That is no finding against ORT."
        raise CannotRun(f"traces cannot be written in {folder}: {error.strerror}. {advice}") from error
    finally:
        probe.unlink(missing_ok=True)


def _may_be_short(pid: int, texts: Sequence[str]) -> bool:
    """A corrupted size also fails to allocate, on a machine with memory to spare."""
    memory = psutil.virtual_memory()
    try:
        limits = [psutil.Process(pid).rlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    except (psutil.Error, AttributeError):
        limits = []
    is_limited = any(limit != resource.RLIM_INFINITY for limit in limits)
    is_elsewhere = any("CUDA" in text or "pthread_create" in text for text in texts)
    return is_limited or is_elsewhere or memory.available < memory.total / 4
