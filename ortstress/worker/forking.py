"""The `fork` step: a child process uses or drops the session that it inherited."""

import json
import os
import traceback

from ortstress.data.history import Call
from ortstress.data.tensors import fresh_copy
from ortstress.data.trial import Step
from ortstress.errors import CannotRun
from ortstress.worker.actor import Actor
from ortstress.worker.drivers.base import is_from_ort, one_line
from ortstress.worker.dying import die_with_parent


def fork(actor: Actor, step: Step, call: Call) -> None:
    actor.sessions.get(step.session)
    answers, answer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            die_with_parent()
            os.write(answer, json.dumps(_in_child(actor, step)).encode())
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    os.close(answer)
    with open(answers, "rb", buffering=0) as pipe:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status > 0:
            raise CannotRun(f"a forked child exited with status {status}, outside ORT")
        if status < 0:
            call.child_signal = -status
        else:
            call.error, call.mismatch = json.loads(pipe.read(1 << 16))


def _in_child(actor: Actor, step: Step) -> tuple[str | None, str | None]:
    only = step.settings.get("then")
    result = (None, None) if only == "drop_session" else _run_in_child(actor, step)
    if only != "run":
        actor.sessions.live.pop(step.session, None)
    return result


def _run_in_child(actor: Actor, step: Step) -> tuple[str | None, str | None]:
    instance = actor.sessions.get(step.session)
    references = actor.context.references(instance.plan)
    # Past the guard, whose locks may be held by threads that the child does not have.
    session = instance.bare()
    assert session is not None
    try:
        return None, references.mismatch(step.input, session.run(None, fresh_copy(references.feeds[step.input])))
    except Exception as error:
        if not is_from_ort(error):
            raise
        return one_line(error), None
