"""Runs a case's repro.py as a reader would, and says how often it showed the case's own fault."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

from ortstress.model.scratch import scratch_folder
from ortstress.text import plural

# Enough to tell "every time" from "now and then".
_MOST_RUNS = 3
# Less would be spent on starting up.
_LEAST_SECONDS = 0.3
# For imports and a first try, on top of the time that the script is given.
_START_SECONDS = 10
_NEEDS = "`python repro.py` needs only onnxruntime and numpy"
# A kill from outside, as for memory, is not among them.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)


def measure_repro(python: str, folder: Path, kind: str, seconds: float) -> str:
    """A sentence for the finding. It takes about `seconds` in all."""
    if not seconds:
        return f"{_NEEDS}; its hit rate was not measured"
    deadline, each = time.monotonic() + seconds, max(_LEAST_SECONDS, round(seconds / 2, 1))
    endings: list[str] = []
    tries = 0
    while len(endings) < _MOST_RUNS and (not endings or time.monotonic() + each < deadline):
        with scratch_folder() as scratch:  # a script that crashes or is killed removes no files
            status, output = _run_script(python, folder, each, os.environ | {"TMPDIR": scratch})
        if status is None:
            break
        ending = ending_of(status, output)
        if ending is None:
            return f"repro.py does not run here: {(output.strip() or f'exit status {status}').splitlines()[-1]}"
        endings.append(ending)
        tries += sum(map(int, re.findall(r"^no failure in (\d+) tries", output, re.MULTILINE)))
    if not endings:
        return f"{_NEEDS}; it did not finish in the time, so its hit rate was not measured"
    sentence = f"{_NEEDS}; it failed in {endings.count(kind)} of {plural(len(endings), 'run')} of up to {each:g} s"
    if tries:
        sentence += f", and made {tries:,} tries without failing"
    if others := sorted(set(endings) - {kind, ""}):
        sentence += f", and also ended in another fault ({', '.join(others)})"
    return sentence


def ending_of(status: int, output: str) -> str | None:
    """The kind of fault that the script met. Empty if it met none, and None if it could not try."""
    if status == 0:
        return ""
    if told := re.search(r"^FAILED with (\w+) ", output, re.MULTILINE):
        return told[1]
    if -status in _CRASHES:
        return "crash"
    # As faulthandler words it.
    return "hang" if re.search(r"^Timeout \(", output, re.MULTILINE) else None


def _run_script(python: str, folder: Path, seconds: float, environment: dict[str, str]) -> tuple[int | None, str]:
    arguments = [python, "-B", "repro.py", str(seconds)]
    with subprocess.Popen(
        arguments, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as script:
        try:
            output = script.communicate(timeout=seconds + _START_SECONDS)[0]
            return script.returncode, output.decode(errors="replace")
        except subprocess.TimeoutExpired:
            os.killpg(script.pid, signal.SIGKILL)
            return None, ""
