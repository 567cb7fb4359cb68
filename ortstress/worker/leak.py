"""Repeats a program on the same sessions and samples the process's memory between rounds."""

import gc
import time

from ortstress.data.history import History
from ortstress.data.trial import Trial
from ortstress.scheduler.control import FreeRunning
from ortstress.worker.actor import Actor
from ortstress.worker.context import PlanContext
from ortstress.worker.memory import release_free_pages, resident_bytes
from ortstress.worker.trial import RunningTrial

_WARM_UP_ROUNDS, _MEASURED_ROUNDS = 3, 7


def _settled_memory() -> int:
    gc.collect()
    release_free_pages()
    return resident_bytes()


async def run_leak_trial(context: PlanContext, trial: Trial) -> History:
    running = RunningTrial(context, trial, FreeRunning())
    rounds = _WARM_UP_ROUNDS + _MEASURED_ROUNDS
    runs = [0] * len(running.actors)

    def repeat(actor: Actor) -> None:
        actor.holds_outputs = False
        deadline = time.monotonic() + trial.leak_seconds / rounds
        while True:
            for call in actor.take_steps(await_each=True):
                runs[actor.index] += call.traits.runs
                if not actor.calls and (call.mismatch or (call.error and not call.terminated)):
                    actor.calls.append(call)
            context.driver.reap()
            if time.monotonic() > deadline:
                return

    for done in range(1, rounds + 1):
        for group in [[actor] for actor in running.actors] if trial.serial else [running.actors]:
            await running.start_together(repeat, group)
        if done >= _WARM_UP_ROUNDS:
            running.history.memory.append((sum(runs), _settled_memory()))
    return running.finish()
