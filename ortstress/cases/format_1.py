"""A trial as format 1 stores it. Every later release opens these, so the types of model/trial.py are free to change.

A field may be added here, with a default that means what its absence meant. None may go, or change its name, its
default or its meaning: when an inner type changes, change the conversions below.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from ortstress.model.audit import Audit, Target
from ortstress.model.memory import Look
from ortstress.model.sites import Site
from ortstress.model.trial import Interruption, Load, Position, Preemption, Schedule, Step, Thread, Trial


class StoredStep(Struct, frozen=True):
    kind: str
    session: str
    input: int = 0
    settings: dict[str, Any] = {}
    pause_us: int = 0
    on_twin: bool = False

    @classmethod
    def of(cls, step: Step) -> "StoredStep":
        return cls(step.kind, step.session, step.input, step.settings, step.pause_us, step.on_twin)

    def opened(self) -> Step:
        return Step(
            kind=self.kind,
            session=self.session,
            input=self.input,
            settings=self.settings,
            pause_us=self.pause_us,
            on_twin=self.on_twin,
        )


class StoredThread(Struct, frozen=True):
    name: str
    steps: tuple[StoredStep, ...]
    delay_us: int = 0

    @classmethod
    def of(cls, thread: Thread) -> "StoredThread":
        return cls(thread.name, tuple(map(StoredStep.of, thread.steps)), thread.delay_us)

    def opened(self) -> Thread:
        return Thread(name=self.name, steps=tuple(step.opened() for step in self.steps), delay_us=self.delay_us)


class StoredPosition(Struct, frozen=True):
    # 1 is the step's entry, and 0 is no site.
    site: int = 1
    nth: int = 0
    address: int = 0
    instructions: int = 0
    passes: int = 0

    @classmethod
    def of(cls, at: Position) -> "StoredPosition":
        return cls(at.site, at.nth, at.address, at.instructions, at.passes)

    def opened(self) -> Position:
        return Position(
            site=Site(self.site),
            nth=self.nth,
            address=Site(self.address),
            instructions=self.instructions,
            passes=self.passes,
        )


class StoredPreemption(Struct, frozen=True):
    thread: int
    step: int
    at: StoredPosition = StoredPosition()
    timeouts: int = 0

    @classmethod
    def of(cls, preemption: Preemption) -> "StoredPreemption":
        return cls(preemption.thread, preemption.step, StoredPosition.of(preemption.at), preemption.timeouts)

    def opened(self) -> Preemption:
        return Preemption(thread=self.thread, step=self.step, at=self.at.opened(), timeouts=self.timeouts)


class StoredSchedule(Struct, frozen=True):
    order: tuple[int, ...]
    preemptions: tuple[StoredPreemption, ...] = ()
    wakes: tuple[int, ...] = ()
    seed: int = 0
    # The thread, the step, the await, and whether the client disconnects.
    interruptions: tuple[tuple[int, int, int, bool], ...] = ()
    turns: tuple[int, ...] | None = None
    new_threads_go_first: bool = False
    shuts_down_early: bool = False

    @classmethod
    def of(cls, schedule: Schedule) -> "StoredSchedule":
        preemptions = tuple(map(StoredPreemption.of, schedule.preemptions))
        interruptions = tuple((each.thread, each.step, each.nth, each.disconnects) for each in schedule.interruptions)
        return cls(
            order=schedule.order,
            preemptions=preemptions,
            wakes=schedule.wakes,
            seed=schedule.seed,
            interruptions=interruptions,
            turns=schedule.turns,
            new_threads_go_first=schedule.new_threads_go_first,
            shuts_down_early=schedule.shuts_down_early,
        )

    def opened(self) -> Schedule:
        preemptions = tuple(each.opened() for each in self.preemptions)
        interruptions = tuple(Interruption(*each) for each in self.interruptions)
        return Schedule(
            order=self.order,
            preemptions=preemptions,
            wakes=self.wakes,
            seed=self.seed,
            interruptions=interruptions,
            turns=self.turns,
            new_threads_go_first=self.new_threads_go_first,
            shuts_down_early=self.shuts_down_early,
        )


class StoredLook(Struct, frozen=True):
    varies: str = ""
    confirm_seconds: float = 1.5
    least_bytes: float = 8.0

    @classmethod
    def of(cls, look: Look) -> "StoredLook":
        return cls(look.varies, look.confirm_seconds, look.least_bytes)

    def opened(self) -> Look:
        return Look(varies=self.varies, confirm_seconds=self.confirm_seconds, least_bytes=self.least_bytes)


class StoredLoad(Struct, frozen=True):
    seconds: float
    rate: float | None = None
    window_seconds: float | None = None
    window_runs: int = 1 << 30
    seed: int = 0

    @classmethod
    def of(cls, load: Load) -> "StoredLoad":
        return cls(load.seconds, load.rate, load.window_seconds, load.window_runs, load.seed)

    def opened(self) -> Load:
        return Load(
            seconds=self.seconds,
            rate=self.rate,
            window_seconds=self.window_seconds,
            window_runs=self.window_runs,
            seed=self.seed,
        )


class StoredAudit(Struct, frozen=True):
    shards: bool = False
    names_nodes: bool = False

    @classmethod
    def of(cls, audit: Audit) -> "StoredAudit":
        return cls(audit.shards, audit.names_nodes)

    def opened(self) -> Audit:
        return Audit(shards=self.shards, names_nodes=self.names_nodes)


class StoredTarget(Struct, frozen=True):
    site: int
    memory: Literal["heap", "global", "input", "shard"]
    locking: Literal["none", "reader", "differing", "atomic", "exclusive"]
    node: str = ""
    op_type: str = ""
    stack: tuple[int, ...] = ()

    @classmethod
    def of(cls, target: Target) -> "StoredTarget":
        return cls(target.site, target.memory, target.locking, target.node, target.op_type, target.stack)

    def opened(self) -> Target:
        return Target(
            site=Site(self.site),
            memory=self.memory,
            locking=self.locking,
            node=self.node,
            op_type=self.op_type,
            stack=tuple(map(Site, self.stack)),
        )


class StoredTrial(Struct, frozen=True):
    sessions: tuple[str, ...]
    threads: tuple[StoredThread, ...]
    schedule: StoredSchedule | None = None
    serial: bool = False
    fresh_process: bool = False
    reuse_sessions: bool = False
    leak_seconds: float = 0.0
    look: StoredLook = StoredLook()
    load: StoredLoad | None = None
    survey: bool = False
    skims: bool = False
    logs_accesses: bool = False
    from_template: bool = False
    shares_inputs: bool = False
    audit: StoredAudit | None = None
    target: StoredTarget | None = None
    records_moves: bool = False

    @classmethod
    def of(cls, trial: Trial) -> "StoredTrial":
        return cls(
            sessions=trial.sessions,
            threads=tuple(map(StoredThread.of, trial.threads)),
            schedule=StoredSchedule.of(trial.schedule) if trial.schedule else None,
            serial=trial.serial,
            fresh_process=trial.fresh_process,
            reuse_sessions=trial.reuse_sessions,
            leak_seconds=trial.leak_seconds,
            look=StoredLook.of(trial.look),
            load=StoredLoad.of(trial.load) if trial.load else None,
            survey=trial.survey,
            skims=trial.lines_only,
            records_moves=trial.records_moves,
            logs_accesses=trial.logs_accesses,
            from_template=trial.from_template,
            shares_inputs=trial.shares_inputs,
            audit=StoredAudit.of(trial.audit) if trial.audit else None,
            target=StoredTarget.of(trial.target) if trial.target else None,
        )

    def opened(self) -> Trial:
        return Trial(
            sessions=self.sessions,
            # Loads were once stored with a last thread of no steps, which stood for the one that keeps the windows.
            threads=tuple(thread.opened() for thread in self.threads if thread.steps or not self.load),
            schedule=self.schedule.opened() if self.schedule else None,
            serial=self.serial,
            fresh_process=self.fresh_process,
            reuse_sessions=self.reuse_sessions,
            leak_seconds=self.leak_seconds,
            look=self.look.opened(),
            load=self.load.opened() if self.load else None,
            survey=self.survey,
            lines_only=self.skims,
            records_moves=self.records_moves,
            logs_accesses=self.logs_accesses,
            from_template=self.from_template,
            shares_inputs=self.shares_inputs,
            audit=self.audit.opened() if self.audit else None,
            target=self.target.opened() if self.target else None,
        )


class _Case(Struct):
    trial: StoredTrial


def read_trial(case: dict[str, Any]) -> Trial:
    """From the JSON of a case. A `msgspec.ValidationError` says where it is damaged."""
    return msgspec.convert(case, _Case).trial.opened()
