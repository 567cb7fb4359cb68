"""What a device's error does to this process.

After an illegal address, or a capture that was broken, every later CUDA call fails too. So the first
error is the finding, and the device is then left alone until the supervisor replaces the worker.
"""

import contextlib
import re
import weakref
from collections.abc import Iterator

from ortstress.errors import CannotRun
from ortstress.workers.drivers.base import is_from_ort, one_line
from ortstress.workers.graphs.devices import DeviceError

# CUDA's own words, as ORT and as CuPy quote them. Which of the two meets a fault first is chance.
_CUDA_WORDS = re.compile(r"(?:CUDA failure \d+|^cudaError\w+): ([^;]+)")

# Only appended to, so lanes need no lock.
_errors: list[str] = []
_on_device: "weakref.WeakSet[object]" = weakref.WeakSet()
_kept: list[object] = []


def first() -> str | None:
    return _errors[0] if _errors else None


def keep_after_a_fault(owner: object) -> None:
    """ORT aborts if it cannot free a graph, which would bury the fault under a crash."""
    _on_device.add(owner)


def _describe(error: Exception) -> str | None:
    """None if it is neither the device's nor ORT's."""
    if not isinstance(error, DeviceError) and not is_from_ort(error):
        return None
    words = _CUDA_WORDS.search(one_line(error))
    return f"CUDA: {words[1].strip()}" if words else one_line(error)


@contextlib.contextmanager
def noting(when: str = "") -> Iterator[None]:
    """Swallows the error of a capture or a replay, and makes it `first` if it is."""
    try:
        yield
    except Exception as error:
        text = _describe(error)
        if text is None:
            raise
        _kept.extend(_on_device)
        _errors.append(when + text)


@contextlib.contextmanager
def while_setting_up(session: str) -> Iterator[None]:
    """A device that is full, busy or gone before any stress shows nothing about ORT."""
    try:
        yield
    except Exception as error:
        text = _describe(error)
        # ORT's refusal of the model is for the caller to explain.
        if text is None or not (isinstance(error, DeviceError) or re.search("CUDA:|allocate memory", text)):
            raise
        _kept.extend(_on_device)
        advice = "Check with nvidia-smi that it has room and is not held by another process."
        raise CannotRun(f"session {session}: the GPU cannot be set up: {text}. {advice}") from error
