"""Repeats a request in a process of its own, before any twin runs a custom operator.

A library of operators may keep state for the whole process. A twin's run would then change the session's next
answer, so that cannot be found out with a twin.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

from ortstress.errors import CannotRun
from ortstress.live.wrap.requests import Request
from ortstress.live.wrap.watched import Watched
from ortstress.profiling.answers import DependsOnPast, are_close

_SCRIPT = Path(__file__).with_name("repeat_request.py")
_PATIENCE_SECONDS = 120
_UNTRIED = "its custom operators may keep state, and could not be tried in another process"


def require_no_state(watched: Watched, request: Request) -> None:
    assert watched.twins is not None
    # In a program that embeds Python, this may be the server itself.
    if not os.path.basename(sys.executable or "").startswith("python"):
        raise CannotRun(f"{_UNTRIED}: {sys.executable!r} is not Python")
    with watched.twins.model.as_loaded() as model:
        config = dict(watched.calls_of("add_session_config_entry"))
        job = (model, watched.custom_ops, config, watched.twins.providers, request.output_names, request.feed)
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-B", _SCRIPT],
                input=pickle.dumps(job),
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "ORT_DISABLE_TELEMETRY": "1"},
                start_new_session=True,
            )
        except subprocess.TimeoutExpired as error:
            raise CannotRun(f"{_UNTRIED}: it took over {_PATIENCE_SECONDS} s") from error
    if done.returncode or not done.stdout:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CannotRun(f"{_UNTRIED}: {last_words or f'status {done.returncode}'}")
    is_steady, answer = pickle.loads(done.stdout)
    if not is_steady:
        raise DependsOnPast("in another process, one request got different answers")
    if request.answer is not None and not are_close(request.answer, answer):
        raise DependsOnPast("in another process, a request got another answer")
