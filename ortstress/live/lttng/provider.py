"""The provider's library, loaded. From then on, LTTng's daemon knows this process and each child that it forks."""

import ctypes
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ortstress.live.lttng.building import cannot_load
from ortstress.live.lttng.events import TRACEPOINTS

# LTTng discards an event that is larger than a sub-buffer, and ORT's errors can quote whole tensors.
_MAX_TEXT_BYTES = 16_000


class Provider:
    def __init__(self, library: Path) -> None:
        try:
            # Calls that never block keep the GIL: giving it up would let a run wait for it a second time.
            quick, self._blocking = ctypes.PyDLL(str(library)), ctypes.CDLL(str(library))
        except OSError as error:
            raise cannot_load(library, str(error)) from error
        if number := self._blocking.ortstress_start():
            raise cannot_load(library, os.strerror(number))
        self._blocking.ortstress_wait.argtypes = [ctypes.c_long]
        self._wake = quick.ortstress_wake
        self._enabled = quick.ortstress_enabled
        self._enabled.restype = ctypes.c_uint64
        self._state_requests = ctypes.c_uint.in_dll(quick, "ortstress_state_requests")
        self._emitters = {event: quick[f"ortstress_emit_{event}"] for event in TRACEPOINTS}
        for event, emitter in self._emitters.items():
            kinds = TRACEPOINTS[event].fields.values()
            emitter.argtypes = [ctypes.c_int64 if kind is int else ctypes.c_char_p for kind in kinds]
            emitter.restype = None

    def enabled(self) -> frozenset[str]:
        """The events that some started tracing session wants."""
        bits = self._enabled()
        return frozenset(event for number, event in enumerate(TRACEPOINTS) if bits >> number & 1)

    @property
    def state_requests(self) -> int:
        """One more for each tracing session that starts, and for each `lttng regenerate statedump`."""
        return self._state_requests.value

    def wait(self, milliseconds: int) -> None:
        """It ends early on a request for state, and on `wake`."""
        self._blocking.ortstress_wait(milliseconds)

    def wake(self) -> None:
        self._wake()

    def emit(self, event: str, values: Mapping[str, Any]) -> None:
        """A field that has no value is 0 or empty. Values that are not fields are ignored."""
        fields = TRACEPOINTS[event].fields.items()
        self._emitters[event](
            *[int(values.get(name) or 0) if kind is int else _text(values.get(name)) for name, kind in fields]
        )


@functools.cache
def load_provider(library: Path) -> Provider:
    return Provider(library)


def _text(value: object) -> bytes:
    if value is None:
        return b""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    encoded = text.encode(errors="replace")
    return encoded if len(encoded) <= _MAX_TEXT_BYTES else encoded[:_MAX_TEXT_BYTES].decode(errors="ignore").encode()
