"""Makes calls one at a time on a fresh state, each on a thread that stands for its own."""

import ctypes
import random
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ortstress.data.code import call_text
from ortstress.data.steps import CallCode
from ortstress.data.trial import Schedule, Step
from ortstress.scheduler.coarse import CoarseControl
from ortstress.worker.code.clock import Clock
from ortstress.worker.code.guests import WAITING, Guest
from ortstress.worker.code.idling import Jump, pending_timeouts
from ortstress.worker.code.life import Ending, Life
from ortstress.worker.code.loader import Loader
from ortstress.worker.code.tracing import Tracer
from ortstress.worker.code.values import Result
from ortstress.worker.code.world import World, started

# A thread that runs this long may be waiting for a started thread in some way that is not modelled.
_PATIENCE_SECONDS = 0.05
# The chance that a lagging thread stops at a lock, until after the next call.
_LAG_CHANCE = 0.3
_LAG_SECONDS = 1e-7
# The thread whose requests are the passing of time.
TIME = -1


@dataclass(frozen=True)
class Request:
    """One call of a program. Equal ones do the same."""

    thread: int
    function: str
    argument: str
    # None only lets the started threads run.
    action: CallCode | Jump | None = field(compare=False)
    input: int = field(compare=False, default=0)

    @classmethod
    def of(cls, thread: int, step: Step) -> "Request":
        action = step.action
        assert isinstance(action, CallCode)
        return cls(thread, action.function, repr(action.args[step.input]) if action.args else "", action, step.input)

    @classmethod
    def for_spell(cls, jump: Jump) -> tuple["Request", "Request"]:
        """A call may come before the jump, after the timer has done its work, or between the two."""
        return cls(TIME, "jump", repr(jump), jump), cls(TIME, "timer", "", None)

    def serve(self, life: Life, guest: Guest) -> Result:
        if isinstance(self.action, CallCode):
            return life.call(guest, self.action, self.input)
        life.let_started_threads_run(guest)
        if self.action is not None:
            self.action.make(life.world, lambda: life.let_started_threads_run(guest))
        return Result()

    def __str__(self) -> str:
        return call_text(self.function, self.argument)


@dataclass(frozen=True)
class Conditions:
    """What may differ between two serial runs of one order."""

    # How long each reading of a clock takes.
    stride: float = 0.0
    # Decides how far the started threads get between calls. Without it, they run only while a call waits.
    lag: random.Random | None = None
    lag_seconds: float = 0.0
    # Threads that are made only so that the callers get other identifiers.
    spare_threads: int = 0


@dataclass
class SerialRun:
    # Shorter than the order if a call got stuck, which is then the last.
    results: list[Result] = field(default_factory=list)
    ending: Ending | None = None
    has_started_threads: bool = False
    has_unscheduled_threads: bool = False
    pending_timeouts: int = 0
    reads_clock: bool = False
    setup_seconds: float = 0.0
    slowest_call_seconds: float = 0.0

    @property
    def thread_errors(self) -> list[tuple[Guest, Result]]:
        return self.ending.thread_errors if self.ending else []


RunOrder = Callable[[Sequence[Request], Conditions], SerialRun]


def run_serially(
    loader: Loader, order: Sequence[Request], conditions: Conditions, show_life: Callable[[], None]
) -> SerialRun:
    threads, run, began = sorted({request.thread for request in order}), SerialRun(), time.monotonic()
    world = World(loader.label_of, Clock(is_virtual=True, stride=conditions.stride))
    life = Life(loader, world, Tracer(loader.label_of, None, None), [f"thread {each}" for each in threads])
    run.setup_seconds = time.monotonic() - began
    control = CoarseControl(Schedule(tuple(range(len(threads)))), False, _PATIENCE_SECONDS)
    for caller in life.callers:
        caller.is_done = True  # but for its turns
    life.begin(control)
    # The place in the order whose turn it is.
    turn = ctypes.c_int()
    failures: list[BaseException] = []
    dice = conditions.lag
    if dice is not None:
        world.before_lock = lambda guest: _lag(guest, dice)

    def take_turn(guest: Guest, request: Request) -> None:
        show_life()
        began = time.monotonic()
        guest.is_done = False
        run.results.append(request.serve(life, guest))
        run.slowest_call_seconds = max(run.slowest_call_seconds, time.monotonic() - began)
        run.has_started_threads |= bool(started)
        if run.results[-1].is_stuck:
            turn.value = len(order)
            return
        if turn.value == len(order) - 1:
            world.before_lock = lambda guest: None
            if dice is not None:
                life.let_started_threads_run(guest, 2 * _LAG_SECONDS)
            run.ending = life.end(guest)
            run.pending_timeouts, run.reads_clock = len(pending_timeouts()), world.clock.was_read
        elif dice is not None and request.thread != TIME:
            life.let_started_threads_run(guest, dice.choice([0.0, 2 * _LAG_SECONDS, conditions.lag_seconds]))
        guest.is_done = True
        turn.value += 1

    def take_turns(index: int) -> None:
        control.enter(index)
        try:
            while (place := turn.value) < len(order):
                if order[place].thread == threads[index]:
                    take_turn(life.callers[index], order[place])
                else:
                    control.wait_while(turn, place, WAITING)
        except BaseException as error:
            failures.append(error)
            turn.value = len(order)
        finally:
            control.leave()

    _on_threads(take_turns, len(threads), conditions.spare_threads)
    run.has_unscheduled_threads = world.has_unscheduled_threads
    life.close()
    if failures:
        raise failures[0]
    return run


def _lag(guest: Guest, dice: random.Random) -> None:
    if guest.world.control.current_thread() is not None and dice.random() < _LAG_CHANCE:
        guest.sleep(_LAG_SECONDS)


def _on_threads(work: Callable[[int], None], count: int, spare: int) -> None:
    done = threading.Event()
    spares = [threading.Thread(target=done.wait, daemon=True) for _ in range(spare)]
    workers = [threading.Thread(target=work, args=(index,), daemon=True) for index in range(count)]
    for thread in spares + workers:
        thread.start()
    for thread in workers:
        thread.join()
    done.set()
    for thread in spares:
        thread.join()
