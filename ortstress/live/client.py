"""The other end of the attach socket."""

import json
import select
import shutil
import socket
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from ortstress.errors import BadInput, CannotRun
from ortstress.live.addresses import ADDRESS_FILE, socket_of
from ortstress.live.target import Message
from ortstress.live.visitor import SCRATCH_PREFIX

_RECEIVED_BYTES = 1 << 16


class RunEnded(Exception):
    """The target has ended."""


class Unreachable(CannotRun):
    """Nothing listens at the address."""


class Attachment:
    def __init__(self, target: Path | int, on_event: Callable[[Message], None]) -> None:
        """`target` is a process id, or the output folder of a run."""
        self._on_event = on_event
        self._socket = _connect_to_process(target) if isinstance(target, int) else _connect_to_run(target)
        self._lines: deque[bytes] = deque()
        self._partial = b""
        self._scratch: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._socket.close()
        # The target removes it too, unless it has ended.
        if self._scratch is not None and self._scratch.name.startswith(SCRATCH_PREFIX):
            shutil.rmtree(self._scratch, ignore_errors=True)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, command: str, **fields: Any) -> None:
        """If the target has ended, `reply` says so, after its last messages."""
        try:
            self._socket.sendall(json.dumps({"do": command, **fields}).encode() + b"\n")
        except ConnectionError:
            return

    def reply(self, seconds: float | None = None) -> Message:
        """Events that arrive before the reply go to `on_event`. Raises TimeoutError after `seconds` of silence."""
        while True:
            message = self._receive(seconds)
            if message is None:
                raise TimeoutError
            if not message.pop("reply", False):
                self._on_event(message)
            elif message["event"] == "refused":
                raise CannotRun(message["message"])
            else:
                return message

    def ask(self, command: str, **fields: Any) -> Message:
        self.send(command, **fields)
        return self.reply()

    def follow(self, seconds: float) -> None:
        """With 0, takes only what has arrived."""
        deadline = time.monotonic() + seconds
        while message := self._receive(max(0.0, deadline - time.monotonic())):
            self._on_event(message)
            if not self._lines and time.monotonic() >= deadline:
                return

    def _receive(self, seconds: float | None) -> Message | None:
        while not self._lines:
            if not select.select([self._socket], [], [], seconds)[0]:
                return None
            try:
                chunk = self._socket.recv(_RECEIVED_BYTES)
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise RunEnded
            *lines, self._partial = (self._partial + chunk).split(b"\n")
            self._lines.extend(lines)
        message: Message = json.loads(self._lines.popleft())
        if "scratch" in message:
            self._scratch = Path(message.pop("scratch"))
        return message


def _connect(path: str | Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except OSError:
        connection.close()
        raise
    return connection


def _connect_to_process(pid: int) -> socket.socket:
    try:
        return _connect(socket_of(pid))
    except OSError as error:
        raise Unreachable(f"process {pid} cannot be reached: {error.strerror or error}.") from error


def _connect_to_run(folder: Path) -> socket.socket:
    try:
        return _connect(json.loads((folder / ADDRESS_FILE).read_bytes())["socket"])
    except PermissionError as error:
        raise CannotRun(f"the run in {folder} belongs to another user, and only its owner can attach.") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        if not folder.is_dir():
            raise BadInput(
                f"{folder} is neither a process id nor the --out folder of a run. `ortstress attach` lists both."
            ) from error
        raise Unreachable(f"no run is under way in {folder}. Give the --out folder of one that is.") from error
