"""Recognises failures that come from this machine running short, so that ORT is not blamed."""

import os
import re
import resource
from collections.abc import Sequence
from pathlib import Path

import psutil

from ortstress.checks.evidence import Symptom
from ortstress.errors import CannotRun
from ortstress.model.gpu_errors import GPU_IS_FULL, LIBRARY_HAS_NO_ROOM
from ortstress.model.plan import Plan

_NO_MEMORY = re.compile(
    r"bad_alloc|Failed to allocate memory|out of memory|Cannot allocate memory|pthread_create failed", re.I
)
# ORT swallows the device's own error, and says only how much it wanted.
_WANTED_BYTES = re.compile(r"requested buffer of size (\d+)")
# No device has this much. Only a corrupted size asks for it.
_ABSURD_BYTES = 1 << 40
# A disk with less room than this is full, for any trace.
_PROBE_BYTES = 1 << 20
# With more of the machine's memory free than this, an ordinary allocation does not fail.
_SHORT_SHARE = 1 / 4


def rule_out_shortage(symptoms: Sequence[Symptom], stderr: str, traces: Path, pid: int, plan: Plan) -> None:
    """Raises CannotRun if these symptoms may come from a full disk, memory or GPU."""
    if any(symptom.kind.startswith("trace_") for symptom in symptoms):
        _require_disk_space(traces)
    texts = [symptom.message for symptom in symptoms]
    if any(symptom.kind == "crash" for symptom in symptoms):
        texts.append(stderr)
    failures = [text for text in texts if _NO_MEMORY.search(text)]
    if any(map(LIBRARY_HAS_NO_ROOM.search, texts)) or any(_is_device_full(plan, text) for text in failures):
        raise CannotRun(GPU_IS_FULL)
    if failures and _may_be_short(pid, failures):
        raise CannotRun("a worker ran out of memory or threads. That is no finding against ORT: use fewer or smaller.")


def _is_device_full(plan: Plan, failure: str) -> bool:
    sessions = plan.sessions.values()
    if not any(provider.leaves_process for provider in plan.providers):
        return False
    # While another lane captures, CUDA refuses any allocation. That is what the setting is there to show.
    if any(session.graph and session.graph.racing_captures for session in sessions):
        return "out of memory" in failure.lower()
    return all(int(size) < _ABSURD_BYTES for size in _WANTED_BYTES.findall(failure))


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
    is_out_of_threads = any("pthread_create" in text for text in texts)
    return is_limited or is_out_of_threads or memory.available < _SHORT_SHARE * memory.total
