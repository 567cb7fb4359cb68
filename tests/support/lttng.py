"""A real LTTng session daemon that belongs to an ordinary user and keeps to a temporary home."""

import contextlib
import itertools
import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support.lab import unavailable

_EVENT = re.compile(r"TRACE_(\w+) \(\d+\) ortstress:(\w+): (.*)")
_FIELD = re.compile(r'(\w+) = (-?\d+|"(?:[^"\\]|\\.)*")')
_PATIENCE_SECONDS = 120


class Daemon:
    def __init__(self, home):
        self.home = home
        self._numbers = itertools.count()
        # Found from the program's own place, so that an unpacked lttng-tools works too.
        prefix = Path(shutil.which("lttng-sessiond")).resolve().parents[1]
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LTTNG_HOME": str(home)}
        for consumer in prefix.glob("lib/*/lttng/libexec/lttng-consumerd"):
            environment["LTTNG_CONSUMERD64_BIN"] = str(consumer)
        self._as_owner = {"env": environment, "cwd": home}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        # The daemon always opens a port on loopback, for its logging agents. Its usual one may be another daemon's.
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        command = ["lttng-sessiond", "--no-kernel", "--quiet", f"--agent-tcp-port={port}"]
        self.process = subprocess.Popen(command, start_new_session=True, **self._as_owner)

    def await_ready(self):
        while self._try("list").returncode:
            assert self.process.poll() is None
            time.sleep(0.02)

    def _try(self, *arguments):
        # Without that option, `lttng` would spawn a daemon of its own. The group would lead it to root's.
        command = ["lttng", "--no-sessiond", "--group=no-such-group", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **self._as_owner)

    def lttng(self, *arguments):
        done = self._try(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def trace(self, *enabled):
        """Starts a tracing session. The arguments are those of `lttng enable-event`."""
        return Tracing(self, f"trace{next(self._numbers)}", enabled)

    def stop(self):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Tracing:
    def __init__(self, daemon, name, enabled):
        self._daemon, self.name, self._folder = daemon, name, daemon.home / name
        daemon.lttng("create", name, f"--output={self._folder}")
        for channel in ("events", "metadata"):
            daemon.lttng("enable-channel", "--userspace", f"--session={name}", "--switch-timer=50000", channel)
        self.enable(*enabled)
        daemon.lttng("add-context", "--userspace", f"--session={name}", "--type=vpid", "--type=vtid")
        daemon.lttng("start", name)

    def enable(self, *arguments):
        self._daemon.lttng("enable-event", "--userspace", f"--session={self.name}", "--channel=events", *arguments)

    def events(self):
        """All so far. A rotation returns once every buffer is on disk."""
        self._daemon.lttng("rotate", self.name)
        return self._read(self._folder / "archives", check=True)

    def await_event(self, name, count=1):
        """It reads files that are being written, and may find them cut short."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while len(named(events := self._read(self._folder, check=False), name)) < count:
            assert time.monotonic() < deadline, events[-20:]
            time.sleep(0.05)

    def _read(self, folder, check):
        done = subprocess.run(["babeltrace2", "--fields=loglevel", folder], capture_output=True, text=True, check=check)
        return [
            {"event": event, "level": level} | {name: _value(value) for name, value in _FIELD.findall(fields)}
            for level, event, fields in _EVENT.findall(done.stdout)
        ]


def named(events, name):
    return [event for event in events if event["event"] == name]


def _value(text):
    """babeltrace2 escapes two more characters than JSON does."""
    return json.loads(re.sub(r"\\(.)", lambda match: match[1] if match[1] in "'?" else match[0], text))


@contextlib.contextmanager
def running_daemon():
    if missing := [tool for tool in ("lttng", "lttng-sessiond", "babeltrace2") if not shutil.which(tool)]:
        unavailable(f"needs {', '.join(missing)}")
    # Not under pytest's folder, which is too long for a socket, and closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        daemon = Daemon(Path(home))
        try:
            daemon.await_ready()
            yield daemon
        finally:
            daemon.stop()
