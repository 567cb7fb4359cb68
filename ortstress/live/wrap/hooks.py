"""Makes the wrapped program a listener of the session hook.

This is imported as ORT's own import ends, perhaps from within one of ortstress's. So the rest of
ortstress is imported only when the first session is made.
"""

import contextlib
import gc
from collections.abc import Callable
from typing import Any

from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

from ortstress.adapters.session_hook import Creation, RunCall, listen, listen_to_runs


def install() -> None:
    if hasattr(InferenceSession, "_ortstress"):
        return
    # A session's Watched, if it has one.
    InferenceSession._ortstress = None
    listen(_watch)
    listen_to_runs(_serve, _is_wanted)


def adopt_earlier_sessions() -> None:
    from ortstress.live.wrap.program import this_program

    program = this_program()
    program.start_tracer()
    for candidate in gc.get_objects():
        if issubclass(type(candidate), InferenceSession):
            program.adopt(candidate)


def _watch(creation: Creation, create: Callable[[], None]) -> None:
    """The program matters more than being able to attach to it, so only ORT's errors leave this."""
    after_load = None
    with contextlib.suppress(Exception):
        from ortstress.live.wrap.program import this_program

        after_load = this_program().before_load(creation)
    create()
    if after_load is not None:
        with contextlib.suppress(Exception):
            after_load()


def _is_wanted(session: Any) -> object:
    watched = session._ortstress
    return watched is not None and (watched.audience or not watched.has_run)


def _serve(call: RunCall, run: Callable[[], Any]) -> Any:
    watched = call.session._ortstress
    return watched.serve_async(call, run) if call.method == "run_async" else watched.serve(call, run)
