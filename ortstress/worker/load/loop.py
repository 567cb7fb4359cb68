"""Runs a load: actors repeat their steps until the time is up, and the results stream out in ticks."""

import base64
import gc
import itertools
import json
import random
import struct
import threading
import time
from collections.abc import Iterator
from typing import Any

import anyio

from ortstress.data.channel import Channel
from ortstress.data.history import Call, History
from ortstress.data.load import Tick
from ortstress.data.steps import KIND_OF, Run
from ortstress.data.tensors import fresh_copy
from ortstress.data.trial import Step, Trial
from ortstress.scheduler.control import FreeRunning
from ortstress.worker.actor import Actor
from ortstress.worker.context import PlanContext
from ortstress.worker.drivers.base import is_from_ort, one_line
from ortstress.worker.load.rotation import Rotation
from ortstress.worker.memory import resident_bytes
from ortstress.worker.trial import RunningTrial, clock_was_set, wall_offset

_TICK_SECONDS = 0.1
# How long after the end an open loop may work off the arrivals that were due before it.
_GRACE_NS = 2_000_000_000


class _Arrivals:
    """One Poisson stream that all threads serve, like the queue in front of a server."""

    def __init__(self, rate: float, seed: int) -> None:
        self._rate = rate
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self.last = 0

    def take(self, start: int) -> int:
        with self._lock:
            self.last = (self.last or start) + int(self._random.expovariate(self._rate) * 1e9)
            return self.last


class _Load:
    def __init__(self, context: PlanContext, trial: Trial, channel: Channel) -> None:
        assert trial.load is not None
        self._context = context
        self._channel = channel
        self._duration = int(trial.load.seconds * 1e9)
        self._arrivals = _Arrivals(trial.load.rate, trial.load.seed) if trial.load.rate else None
        self.running = RunningTrial(context, trial, FreeRunning())
        self._callers = list(self.running.actors)
        self._keeper = keeper = self.running.add_actor()
        self._rotation = Rotation(keeper, self._callers, trial.load)
        self._rows: list[list[int]] = [[] for _ in self.running.actors]
        # The quick path gives `terminate` nothing to hold, and takes its session for granted.
        self._quick = not any(step.action.touches_other_runs or step.action.changes_lifetime for step in trial.steps)
        self._offset = wall_offset()

    @property
    def _deadline(self) -> int:
        return self.running.history.begin + self._duration

    def act(self, actor: Actor) -> None:
        actor.holds_outputs = False
        if actor is self._keeper:
            self._rotation.keep(self._deadline)
        elif self._quick and not self._arrivals and all(map(_is_plain_run, actor.thread.steps)):
            self._run_flat_out(actor)
        else:
            self._repeat_steps(actor)

    def _run_flat_out(self, actor: Actor) -> None:
        """The same as `_repeat_steps` on plain runs, with all that can be hoisted out of the loop."""
        program: list[Any] = []
        for number, step in enumerate(actor.thread.steps):
            instance = actor.sessions.get(step.session)
            references = self._context.references(instance.plan)
            feed, is_right = fresh_copy(references.feeds[step.input]), references.quick_check(step.input)
            program.append((instance.profiled.run, feed, is_right, number, step.input, instance.number))
        rows, progress, index = self._rows[actor.index], self._context.journal.progress, actor.index
        now, deadline = time.monotonic_ns, self._deadline
        progress[index] = count = 1
        end = now()
        while end < deadline:
            for run, feed, is_right, number, given, owner in program:
                begin = now()
                try:
                    outputs = run(None, feed, actor.standing_options)
                except Exception as error:
                    end = now()
                    self._note_failure(actor, (number, given, owner), begin, end, error)
                else:
                    end = now()
                    if is_right(outputs):
                        rows += (number, given, owner, begin, begin, end)
                    else:
                        self._note_failure(actor, (number, given, owner), begin, end, outputs)
                progress[index] = count = count + 2
                if end >= deadline:
                    break
        progress[index] = count - 1

    def _note_failure(self, actor: Actor, label: tuple[int, int, int], begin: int, end: int, got: Any) -> None:
        number, input_number, instance = label
        session = actor.thread.steps[number].session
        call = Call(actor.index, number, KIND_OF[Run], session, input_number, actor.tid, instance, begin, end)
        if not isinstance(got, Exception):
            call.mismatch = self._context.references(self._context.plan.sessions[session]).mismatch(input_number, got)
        elif is_from_ort(got):
            call.error = one_line(got)
        else:
            raise got
        actor.calls.append(call)

    def _repeat_steps(self, actor: Actor) -> None:
        rows, deadline, due = self._rows[actor.index], self._deadline, 0
        paced = self._arrivals is not None and any(step.action.runs for step in actor.thread.steps)

        def steps_until_the_end() -> Iterator[tuple[int, Step]]:
            nonlocal due
            for number, step in itertools.cycle(enumerate(actor.thread.steps)):
                due = self._await_arrival() if paced and step.action.runs else 0
                if due >= deadline or time.monotonic_ns() >= deadline + (_GRACE_NS if paced else 0):
                    return
                yield number, step

        for call in actor.take_steps(steps_until_the_end(), await_each=True):
            if call.traits.is_async:
                self._context.driver.reap()
            if call.traits.runs and not (call.error or call.mismatch):
                rows += (call.step, call.input, call.instance, due or call.launched or call.begin, call.begin, call.end)
                if call.trace_prefix:
                    actor.calls.append(call)
            elif not call.traits.is_idle:
                actor.calls.append(call)

    def _await_arrival(self) -> int:
        assert self._arrivals is not None
        due = self._arrivals.take(self.running.history.begin)
        while due < self._deadline and (wait := due - time.monotonic_ns()) > 0:
            time.sleep(min(wait / 1e9, 0.5))
            self._context.journal.enter(self._context.journal.phase)
        return due

    def missed(self) -> int:
        arrivals, count = self._arrivals, 0
        while arrivals and arrivals.last and count < 1_000_000 and arrivals.take(0) < self._deadline:
            count += 1
        return count

    def tick(self, last: History | None = None) -> None:
        while message := self._channel.receive(timeout=0):
            self._rotation.commands.put(json.loads(message[1]))
        sessions, actors = self.running.sessions, self.running.actors
        answers = _take(self._rotation.answers)
        # Windows first: then the calls that ended them are in this tick or a later one.
        ended = [window for window in sessions.windows if window.endings or last]
        for window in ended:
            sessions.windows.remove(window)
        offset = wall_offset()
        tick = Tick(
            begin=self.running.history.begin,
            now=time.monotonic_ns(),
            resident_bytes=resident_bytes(),
            resting_bytes=_take(self._rotation.resting_bytes),
            wall_offset=None if clock_was_set(self._offset, offset) else offset,
            tids=[actor.tid for actor in actors],
            rows=[_as_text(_take(rows)) for rows in self._rows],
            calls=last.calls if last else [call for actor in actors for call in _take(actor.calls)],
            windows=ended,
            open_since=min((w.opening.begin if w.opening else 1 for w in sessions.windows), default=0),
            missed=self.missed() if last else 0,
            answers=answers + (_take(self._rotation.answers) if last else []),
        )
        self._offset = offset
        self._channel.send("tick", tick)


def _is_plain_run(step: Step) -> bool:
    return step.action == Run()


def _as_text(numbers: list[int]) -> str:
    return base64.b64encode(struct.pack(f"{len(numbers)}q", *numbers)).decode()


def _take(items: list[Any]) -> list[Any]:
    """Empties a list that other threads append to."""
    taken = items[:]
    del items[: len(taken)]
    return taken


async def run_load(context: PlanContext, trial: Trial, channel: Channel) -> History:
    load = _Load(context, trial, channel)

    async def keep_ticking() -> None:
        while True:
            await anyio.sleep(_TICK_SECONDS)
            if load.running.history.begin:
                load.tick()

    gc.enable()
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(keep_ticking)
            await load.running.start_together(load.act)
            group.cancel_scope.cancel()
    finally:
        gc.disable()
    load.tick(load.running.finish())
    return History(begin=load.running.history.begin)
