"""A serial run: the schedule in which each call begins when the one before it has ended."""

import functools
import mmap
import random
from collections.abc import Callable, Sequence

from ortstress.adapters.world import UserThread, world
from ortstress.model.journal import Journal
from ortstress.model.steps import UsersCall
from ortstress.model.trial import Schedule
from ortstress.scheduler.binding import api
from ortstress.scheduler.scheduler import OwnProcess, Scheduler
from ortstress.targets.fixture import Fixture
from ortstress.targets.idling import make_jump
from ortstress.targets.judging.observations import AFTERWARDS, TIME, Conditions, Observed, Request, Seen
from ortstress.targets.loading.loader import Loader
from ortstress.targets.points.tracing import Tracer
from ortstress.workers.forks import PROCESS_GROUP, finished
from ortstress.workers.threads import PlainThreads

# Nothing is known yet of how long a call may compute, and no thread is ever preempted here.
_SPIN_SECONDS = 5.0
# The chance that a lagging thread stops at a lock, until after the next call.
_LAG_CHANCE = 0.3
_LAG_SECONDS = 1e-7


def run_serially(
    loader: Loader,
    order: Sequence[Request],
    conditions: Conditions,
    journal: Journal,
    conclude: Callable[[Callable[[], Seen | None]], None],
    tracer: Tracer | None = None,
) -> None:
    """In a process of its own. `conclude` is given what was seen, and ends the process."""
    program = [request for request in order if request.thread != AFTERWARDS]
    threads = sorted({request.thread for request in program}) or [0]
    process = OwnProcess(journal.waits_outside, [threads.index(request.thread) for request in program])
    scheduler = Scheduler(Schedule(tuple(range(len(threads)))), False, _SPIN_SECONDS, process)
    with scheduler.setting_up([PROCESS_GROUP]):
        names = [f"thread {each}" for each in threads]
        fixture = Fixture(loader, scheduler, tracer or Tracer(loader.label_of, None), names, conditions)
        scheduler.on_deadlock = lambda: conclude(fixture.seen_in_deadlock)
        fixture.set_up()
    rng = None if conditions.lag is None else random.Random(conditions.lag)
    if rng is not None:
        world.before_lock = lambda thread: _lag(thread, _LAG_SECONDS) if rng.random() < _LAG_CHANCE else None

    def take_steps(slot: int) -> None:
        core, thread = scheduler.core, fixture.callers[slot]
        core.sched_enter(slot)
        for place, request in enumerate(program):
            if request.thread != threads[slot]:
                continue
            core.sched_begin_step(place)
            journal.enter(journal.phase)
            _serve(fixture, thread, request)
            if rng is not None and place == len(program) - 1:
                world.before_lock = lambda thread: None
                _lag(thread, 2 * _LAG_SECONDS)
            elif rng is not None and request.thread != TIME:
                _lag(thread, rng.choice([0.0, 2 * _LAG_SECONDS, conditions.lag_seconds]))
            core.sched_end_step()
        thread.is_done = True
        core.sched_leave()

    # A thread's identifier is an address on its stack.
    with mmap.mmap(-1, (16 * conditions.spare_blocks << 20) + 1):
        finished(
            PlainThreads(linger=True).perform([functools.partial(take_steps, slot) for slot in range(len(threads))])
        )
    fixture.end(order[len(program) :])
    conclude(fixture.seen)


def _serve(fixture: Fixture, thread: UserThread, request: Request) -> None:
    if isinstance(request.action, UsersCall):
        fixture.call(thread, request)
        return
    fixture.scheduler.core.sched_rest(api.NO_TIMERS)
    if request.action is not None:
        make_jump(fixture.scheduler, request.action)
    fixture.calls.append(Observed(request, None))


def _lag(thread: UserThread, seconds: float) -> None:
    thread.sleep(seconds, api.YIELDS)
