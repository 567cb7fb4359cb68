"""A worker: answers the supervisor's requests, one at a time."""

import contextlib
import gc
import importlib
import json
import os
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import anyio

from ortstress.model.channel import Channel, encode
from ortstress.model.history import History
from ortstress.model.journal import Journal
from ortstress.model.plan import Build, Plan, ProcessPlan, SessionPlan
from ortstress.model.trial import Mode, Trial
from ortstress.model.wire import revive
from ortstress.scheduler import libraries
from ortstress.targets.interface import RunningCode
from ortstress.workers.baseline import measure_baseline
from ortstress.workers.context import PlanContext
from ortstress.workers.drivers import driver_for
from ortstress.workers.drivers.base import Driver
from ortstress.workers.dying import die_with_parent, write_stacks_on_death
from ortstress.workers.forks import ForkDied, Forks
from ortstress.workers.identity import control_and_describe
from ortstress.workers.leak import run_leak_trial
from ortstress.workers.load.loop import run_load
from ortstress.workers.one_core import OneCore, suits_one_core
from ortstress.workers.provider_profiles import keep_profiles_in
from ortstress.workers.refusals import answer
from ortstress.workers.steps import import_steps
from ortstress.workers.template import Template
from ortstress.workers.threads import ActorThreads
from ortstress.workers.trial import run_trial

# A collection costs about as much as a small trial, and trials leave few cycles.
_TRIALS_PER_COLLECTION = 64
# After this long a batch ends early, so that a slow model overruns no budget.
_BATCH_SECONDS = 0.05


def prepare_server(
    channel: Channel, process: ProcessPlan, folder: Path, is_template: bool
) -> Callable[[Channel], NoReturn]:
    """Does, before the fork, all that needs no threads. Returns what the forked worker runs."""
    driver = driver_for(process)
    write_stacks_on_death()
    build = control_and_describe(driver, process)
    journal = Journal(folder / "journal")
    keep_profiles_in(folder)
    for module in ("anyio._backends._asyncio", "anyio.from_thread", "anyio.to_thread", "zipfile", "encodings.cp437"):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)  # or else every new worker would
    import_steps()
    gc.freeze()
    channel.send("build", build)
    channel.send("libraries", libraries.attached)

    def serve(own_channel: Channel) -> NoReturn:
        try:
            die_with_parent()
            own_channel.send("ready", os.getpid())
            template = Template(folder) if is_template else None
            anyio.run(_Server(own_channel, driver, build, journal, folder, template).serve)
        finally:
            os._exit(1)

    return serve


class _Server:
    def __init__(
        self, channel: Channel, driver: Driver, build: Build, journal: Journal, folder: Path, template: Template | None
    ) -> None:
        self._template = template
        self._channel = channel
        self._driver = driver
        self._build = build
        self._journal = journal
        self._folder = folder
        self._contexts: dict[int, PlanContext] = {}
        self._trials = 0
        self._tags = {f"{tag}:{os.getpid()}": tag for tag in ("plan", "baseline", "trials")}

    async def serve(self) -> None:
        async with anyio.create_task_group() as group:
            self._threads = ActorThreads(group)
            self._one_core = OneCore(self._threads)
            try:
                await self._answer_requests()
            except (EOFError, BrokenPipeError):
                pass
            except BaseException:
                traceback.print_exc()
            os._exit(1)

    async def _answer_requests(self) -> None:
        while True:
            tag, body = self._channel.receive() or ("", b"")
            if tag not in self._tags:
                continue  # a late command for a load, or a request meant for a worker that was killed
            try:
                if not await answer(self._channel, self._answer(self._tags[tag], json.loads(body))):
                    return
            except ForkDied as death:
                self._channel.send("fork_died", death.status)

    async def _answer(self, tag: str, request: dict[str, Any]) -> object:
        if tag == "trials":
            return await self._run_batch(self._contexts[request["id"]], [revive(Trial, t) for t in request["trials"]])
        self._one_core.leave()
        if tag == "plan":
            plan = revive(Plan, request["plan"])
            if not self._contexts:
                self._driver.configure(plan.process)
            self._contexts[request["id"]] = PlanContext(
                plan, self._driver, self._build, self._journal, self._folder, self._threads
            )
            return None
        context = self._contexts[request["id"]]
        session: SessionPlan = context.plan.sessions[request["session"]]
        return measure_baseline(context, session, request["request"])

    async def _run_batch(self, context: PlanContext, trials: list[Trial]) -> bytes:
        """Shelves each history, but for the last. It stops where the supervisor must look before more runs."""
        deadline, stderr_size = time.monotonic() + _BATCH_SECONDS, os.fstat(2).st_size
        for number, trial in enumerate(trials, 1):
            if self._template is not None:
                # Its process is gone, so a failure there says nothing against the next trial.
                line, has_failed = self._template.run(context, trial), False
            else:
                history = await self._run(context, trial)
                line = encode(history)
                has_failed = any(call.error or call.mismatch or call.locks_held for call in history.calls)
            is_full = number == len(trials) or time.monotonic() > deadline or not self._journal.has_room_for(line)
            if is_full or has_failed or os.fstat(2).st_size != stderr_size:
                break
            self._journal.reset(len(trials[number].threads))
            self._journal.shelve(line)
        self._one_core.leave_if_due()
        return line

    async def _run(self, context: PlanContext, trial: Trial) -> History:
        self._trials += 1
        if self._trials % _TRIALS_PER_COLLECTION == 0:
            gc.collect()
        if suits_one_core(context, trial):
            self._one_core.enter()
        else:
            self._one_core.leave()
        match trial.mode:
            case Mode.LOAD:
                return await run_load(context, trial, self._channel, self._code_of_load(context, trial))
            case Mode.LEAK:
                return await run_leak_trial(context, trial)
            case Mode.FREE | Mode.SERIAL | Mode.CONTROLLED:
                return await run_trial(context, trial)

    def _code_of_load(self, context: PlanContext, trial: Trial) -> RunningCode | None:
        if context.plan.code is None or not trial.uses_code:
            return None
        from ortstress.targets.host import host_for

        return host_for(context, Forks(self._folder), can_prebuild=False).repeated(trial)
