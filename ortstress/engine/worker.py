"""The supervisor's handle on one zygote and the worker that it has forked."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import psutil

from ortstress.engine.watchdog import LOOK_SECONDS, HangLimits, Watchdog
from ortstress.errors import BadInput, CannotRun
from ortstress.model.channel import Channel
from ortstress.model.journal import Journal
from ortstress.model.plan import Build, Plan, ProcessPlan
from ortstress.workers.refusals import raise_refusal

_LENT = ("anyio", "idna", "sniffio", "typing_extensions")
# The end of a worker's stderr that one trial keeps: room for the stacks of a hundred threads.
_MAX_STDERR_BYTES = 1 << 18
# For a hung process to write its stacks, if it keeps writing.
_STACK_WAIT_SECONDS = 3


class Interrupted(Exception):
    """The run was told to stop."""


class Ended(Exception):
    """The process that ran a trial is gone. If that was the worker itself, a new one has taken its place."""

    def __init__(self, status: int, hung: bool) -> None:
        self.status = status
        self.hung = hung


class Worker:
    def __init__(
        self,
        python: str,
        binaries: ProcessPlan,
        scratch: Path,
        stop: threading.Event,
        is_template: bool = False,
        imports: Sequence[str] = (),
    ) -> None:
        """Returns at once, while the zygote imports ORT and `imports`. Only `close` may precede `await_start`."""
        self._python = python
        self._stop = stop
        self.folder = Path(tempfile.mkdtemp(prefix="worker-", dir=scratch))
        self.traces = self.folder / "traces"
        self.traces.mkdir()
        self.journal = Journal.create(self.folder / "journal")
        self._stderr = os.open(self.folder / "stderr", os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self._stderr_read = 0
        self._sending = threading.Lock()
        self._plans: dict[int, Plan] = {}
        self.pid = 0
        settings = {
            "lend": _lent_packages(),
            "process": binaries,
            "folder": str(self.folder),
            "is_template": is_template,
            "imports": imports,
            "scratch": str(scratch),
        }
        boot = Path(__file__).parent.parent / "workers" / "boot.py"
        # Nothing is written into the folders of an interpreter that is not ours.
        no_bytecode = [] if python == sys.executable else ["-B"]
        try:
            self._zygote = subprocess.Popen(
                [python, *no_bytecode, boot, msgspec.json.encode(settings)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                # OpenBLAS would start threads, which a fork leaves behind.
                env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._stderr)
            raise BadInput(f"{python} cannot be started: {error.strerror}") from error
        assert self._zygote.stdin is not None and self._zygote.stdout is not None
        self._channel = Channel(self._zygote.stdout.fileno(), self._zygote.stdin.fileno())

    def await_start(self) -> None:
        """If it raises, the worker is closed."""
        if self.pid:
            return
        try:
            self.build = msgspec.json.decode(self._await("build"), type=Build)
            # The path of each of the build's modules.
            self.libraries = msgspec.json.decode(self._await("libraries"), type=list[str])
            self._await_ready()
        except BaseException as error:
            last_words = self.take_stderr().strip()[-600:] or "it exited without a word"
            self.close()
            if isinstance(error, EOFError):
                raise CannotRun(f"no worker starts in {self._python}: {last_words}") from error
            raise

    @property
    def is_fresh(self) -> bool:
        return not self._plans

    def register(self, plan: Plan) -> int:
        """Returns the number by which requests name the plan."""
        if id(plan) not in self._plans:
            if any(known.process != plan.process for known in self._plans.values()):
                self.restart()
            self.ask("plan", {"id": id(plan), "plan": plan})
            self._plans[id(plan)] = plan
        return id(plan)

    def ask(
        self,
        tag: str,
        request: object,
        hang_limits: HangLimits | None = None,
        on_tick: Callable[[bytes], None] | None = None,
    ) -> bytes:
        """Raises Ended if the worker dies or hangs, and EOFError if the zygote is gone too."""
        self.tell(f"{tag}:{self.pid}", request)
        watchdog = Watchdog(self.pid, self.journal, hang_limits) if hang_limits else None
        look_at = time.monotonic() + LOOK_SECONDS
        while True:
            kind, body = self._receive()
            if kind == "done" and _is_whole(body):
                return body
            if kind == "died":
                self._await_ready()
                raise Ended(int(body), hung=False)
            if kind == "fork_died":
                raise Ended(int(body), hung=False)
            if kind == "tick" and on_tick is not None and _is_whole(body):
                on_tick(body)
            if watchdog and time.monotonic() >= look_at:
                look_at = time.monotonic() + 0.9 * LOOK_SECONDS
                if watchdog.sees_hang():
                    self._dump_stacks()
                    self.restart()
                    raise Ended(0, hung=True)

    def tell(self, tag: str, message: object) -> None:
        try:
            with self._sending:
                self._channel.send(tag, msgspec.json.encode(message))
        except BrokenPipeError as error:
            raise EOFError from error

    def restart(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self._await("died")
        self._await_ready()

    def take_stderr(self) -> str:
        size = os.fstat(self._stderr).st_size
        if size <= self._stderr_read:
            return ""
        start = max(self._stderr_read, size - _MAX_STDERR_BYTES)
        text = os.pread(self._stderr, size - start, start).decode(errors="replace")
        self._stderr_read = size
        if size > 16 * _MAX_STDERR_BYTES:
            os.ftruncate(self._stderr, 0)
            self._stderr_read = 0
        return text

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._zygote.pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            self._zygote.__exit__(None, None, None)
        self._zygote.wait()
        os.close(self._stderr)

    def _receive(self) -> tuple[str, bytes]:
        if self._stop.is_set():
            raise Interrupted
        kind, body = self._channel.receive(LOOK_SECONDS) or ("", b"")
        raise_refusal(kind, body)
        return kind, body

    def _await(self, wanted: str) -> bytes:
        while (message := self._receive())[0] != wanted:
            pass
        return message[1]

    def _await_ready(self) -> None:
        self.pid = int(self._await("ready"))
        self._plans.clear()

    def _dump_stacks(self) -> None:
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(self.pid)
            for process in [worker, *worker.children(recursive=True)]:
                process.send_signal(signal.SIGUSR1)
                size, deadline = -1, time.monotonic() + _STACK_WAIT_SECONDS
                while size != (size := os.fstat(self._stderr).st_size) and time.monotonic() < deadline:
                    time.sleep(0.25)


def _is_whole(body: bytes) -> bool:
    """A worker that is killed while it writes leaves half a line."""
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True


def _lent_packages() -> dict[str, str]:
    homes = {"ortstress": str(Path(__file__).parents[2])}
    for name in _LENT:
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.origin is not None:
            homes[name] = str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])
    return homes
