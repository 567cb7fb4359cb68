"""What a trial costs, in ordinary trials.

Costs are reckoned, not timed, so that one worker takes searchers in a repeatable order.
"""

from ortstress.engine.subject import Subject
from ortstress.model.history import Death
from ortstress.model.trial import Trial

# Writing every thread's stack, and forking a new worker.
_CRASH = 10
# The seconds that the watchdog waits.
_HANG = 400
# A fork, and the warm-up after it.
_NEW_PROCESS = 8
# Creating a session of a model over 2 MiB.
_LARGE_SESSION = 60
# Ordinary trials in a second, for trials that last a set time.
_PER_SECOND = 300
# A step's part of an ordinary trial.
_STEP = 1 / 20
# A fork of a template, and its first touch of each page.
_FORK = 2


def cost_of(subject: Subject, trial: Trial) -> float:
    steps = trial.steps
    cost = 1 + _STEP * len(steps) + _NEW_PROCESS * trial.fresh_process + _PER_SECOND * trial.leak_seconds
    cost += _FORK * trial.is_forked + _PER_SECOND * sum(step.pause_us for step in steps) / 1e6
    if subject.inventory and trial.audit:
        cost += _LARGE_SESSION * subject.is_large
    if subject.is_large or subject.has_lanes:
        is_kept = (trial.reuse_sessions or trial.is_forked) and not (subject.has_lanes or trial.audit)
        is_kept &= not any(subject.plan.sessions[name].profiles_from_start for name in trial.sessions)
        created = (not is_kept) + sum(step.action.changes_lifetime or step.action.opens_window for step in steps)
        cost += len(steps) + _LARGE_SESSION * created
    return cost


def cost_of_death(death: Death | None) -> float:
    if death is None:
        return 0
    return _HANG if death.kind == "hang" and not death.deadlock else _CRASH
