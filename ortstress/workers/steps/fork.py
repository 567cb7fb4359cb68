"""A child process uses or drops the session that it inherited."""

import json
import os
import signal
import traceback

from ortstress.errors import CannotRun
from ortstress.model.contract import UNSPECIFIED, Breach
from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.steps import Fork
from ortstress.model.tensors import fresh_copy
from ortstress.model.trial import Trial
from ortstress.workers.actor import Actor
from ortstress.workers.drivers.base import is_from_ort, one_line
from ortstress.workers.dying import die_with_parent

REPRO = {
    "python": """
if (child := os.fork()) == 0:
    signal.alarm(HANG_SECONDS - 2)
    if settings.get("then") != "drop_session":
        session.run(None, feed)
    if settings.get("then") != "run":
        del session, live[name]
    os._exit(0)
if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
    fail(f"the forked child ended with {status}", "hang" if status == -signal.SIGALRM else "crash")
"""
}


def breach(plan: Plan, trial: Trial) -> Breach | None:
    return Breach(UNSPECIFIED, "ORT promises nothing about a session in a forked child")


def perform(actor: Actor, action: Fork, call: Call) -> None:
    actor.sessions.get(call.session)
    answers, answer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            die_with_parent()
            os.write(answer, json.dumps(_in_child(actor, action, call)).encode())
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    os.close(answer)
    with open(answers, "rb", buffering=0) as pipe:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status > 0:
            raise CannotRun(f"a forked child exited with status {status}, outside ORT")
        # No fault inside a process raises this one. The kernel sends it when memory runs out.
        if status == -signal.SIGKILL:
            problem = "a forked child was killed from outside, most likely for lack of memory"
            raise CannotRun(f"{problem}. That is no finding against ORT: use fewer workers or a smaller model.")
        if status < 0:
            call.child_signal = -status
        else:
            call.error, call.mismatch = json.loads(pipe.read(1 << 16))


def _in_child(actor: Actor, action: Fork, call: Call) -> tuple[str | None, str | None]:
    only = action.then
    result = (None, None) if only == "drop_session" else _run_in_child(actor, call)
    if only != "run":
        actor.sessions.live.pop(call.session, None)
    return result


def _run_in_child(actor: Actor, call: Call) -> tuple[str | None, str | None]:
    instance = actor.sessions.get(call.session)
    references = actor.context.references(instance.plan)
    # Past the guard, whose locks may be held by threads that the child does not have.
    session = instance.bare()
    assert session is not None
    try:
        return None, references.mismatch(call.input, session.run(None, fresh_copy(references.feeds[call.input])))
    except Exception as error:
        if not is_from_ort(error):
            raise
        return one_line(error), None
