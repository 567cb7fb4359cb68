"""The other end of the attach socket."""

import json
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from ortstress.errors import BadInput, CannotRun

Message = dict[str, Any]


class RunEnded(Exception):
    pass


class Attachment:
    def __init__(self, folder: Path, on_event: Callable[[Message], None]) -> None:
        self._on_event = on_event
        self._socket = socket.socket(socket.AF_UNIX)
        self._lines: list[bytes] = []
        self._partial = b""
        try:
            self._socket.connect(_address(folder))
        except PermissionError as error:
            self._socket.close()
            raise CannotRun(f"the run in {folder} belongs to another user, and only its owner can attach.") from error
        except (OSError, ValueError, KeyError, TypeError) as error:
            self._socket.close()
            if not folder.is_dir():
                raise BadInput(f"{folder} is not a folder. Give the --out folder of a run under way.") from error
            raise CannotRun(f"no run is under way in {folder}. Give the --out folder of one that is.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._socket.close()

    def ask(self, command: str, **fields: Any) -> Message:
        """Events that arrive before the answer go to `on_event`."""
        try:
            self._socket.sendall(json.dumps({"do": command, **fields}).encode() + b"\n")
        except OSError as error:
            raise RunEnded from error
        while not (message := self._receive(None) or {}).pop("reply", False):
            self._on_event(message)
        if message["event"] == "refused":
            raise CannotRun(message["message"])
        return message

    def follow(self, seconds: float | None) -> None:
        deadline = None if seconds is None else time.monotonic() + seconds
        while deadline is None or time.monotonic() < deadline:
            if message := self._receive(deadline):
                self._on_event(message)

    def _receive(self, deadline: float | None) -> Message | None:
        while not self._lines:
            self._socket.settimeout(None if deadline is None else max(0.001, deadline - time.monotonic()))
            try:
                chunk = self._socket.recv(1 << 16)
            except TimeoutError:
                return None
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise RunEnded
            *lines, self._partial = (self._partial + chunk).split(b"\n")
            self._lines = lines[::-1]
        message: Message = json.loads(self._lines.pop())
        return message


def _address(folder: Path) -> str:
    return str(json.loads((folder / "attach.json").read_bytes())["socket"])
