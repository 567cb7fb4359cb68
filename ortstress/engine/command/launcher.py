"""The supervisor's handle on one keeper, which runs one command at a time."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ortstress.errors import BadInput, CannotRun
from ortstress.model.command import CommandPlan


class Launcher:
    def __init__(self) -> None:
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._keeper.stdin is not None and self._keeper.stdout is not None
        self._requests, self._answers = self._keeper.stdin, self._keeper.stdout
        # Of the command, or 0 while there is none.
        self.pid = 0

    def fileno(self) -> int:
        """It can be read once the command has ended."""
        return self._answers.fileno()

    def start(self, plan: CommandPlan, variables: Mapping[str, str], output: Path) -> None:
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
        request = {"words": plan.words, "folder": plan.folder, "environment": environment, "output": str(output)}
        self._send(json.dumps(request))
        answer = self._receive()
        if "error" in answer:
            advice = "Give the whole command, as in: ortstress exec -- ./server_test"
            raise BadInput(f"cannot run '{plan.words[0]}': {answer['error']}. {advice}")
        self.pid = answer["pid"]

    def wait(self) -> int:
        """The command's status, once it and all its children have ended."""
        self.pid = 0
        status: int = self._receive()["status"]
        return status

    def kill(self) -> None:
        if self.pid:
            self._send("")
            self.wait()

    def close(self) -> None:
        self._requests.close()
        self._keeper.wait()
        self._answers.close()

    def _send(self, line: str) -> None:
        unsent = f"{line}\n".encode()
        with contextlib.suppress(BrokenPipeError):  # the next answer tells
            while unsent:
                unsent = unsent[os.write(self._requests.fileno(), unsent) :]

    def _receive(self) -> Any:
        if not (line := self._answers.readline()):
            raise CannotRun("the process that starts the command was killed from outside. That is no finding.")
        return json.loads(line)
