"""A small program that starts a command on request, and ends all that the command leaves behind.

Orphans come to this process, so a daemon cannot outlive its trial, and neither can a trial outlive ortstress.
Each line of its input is a request to start, or else empty to kill. It imports only the standard library.
"""

import contextlib
import ctypes
import glob
import json
import os
import resource
import signal
import subprocess
import sys
import threading

_PR_SET_CHILD_SUBREAPER = 36


def _answer(**fields: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, json.dumps(fields).encode() + b"\n")


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _children() -> list[int]:
    found: list[int] = []
    for path in glob.glob("/proc/self/task/*/children"):
        with contextlib.suppress(OSError), open(path, encoding="ascii") as file:
            found += map(int, file.read().split())
    return found


def _follow(process: "subprocess.Popen[bytes]") -> None:
    status = process.wait()
    _kill_group(process)
    with contextlib.suppress(OSError):
        while children := _children():
            for child in children:
                os.kill(child, signal.SIGKILL)
            os.waitpid(-1, 0)
    _answer(status=status)


def _start(line: str) -> "subprocess.Popen[bytes] | None":
    request = json.loads(line)
    try:
        with open(request["output"], "ab") as output:
            process = subprocess.Popen(
                request["words"],
                cwd=request["folder"],
                env=request["environment"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
    except (OSError, ValueError) as error:
        _answer(error=getattr(error, "strerror", None) or str(error))
        return None
    _answer(pid=process.pid)
    threading.Thread(target=_follow, args=[process]).start()
    return process


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A search may crash the command hundreds of times.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    process = None
    for line in sys.stdin:
        if line.strip():
            process = _start(line)
        elif process is not None and process.returncode is None:
            _kill_group(process)
    if process is not None and process.returncode is None:
        _kill_group(process)


if __name__ == "__main__":
    main()
