"""The memory that a command's process shares with `ortstress exec`. core/linux/program/exchange.h lays it out."""

import ctypes
import mmap
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortstress.model.command import CommandPlan, CommandRecord, Event, Misuse, Rule, Side
from ortstress.model.history import History, Switch
from ortstress.model.trial import Trial
from ortstress.scheduler.binding import CORE_SOURCES, api, read_header

read_header(CORE_SOURCES / "linux/program/exchange.h")
MOST_PREEMPTIONS: int = api.MAX_PREEMPTIONS
_EVENT = struct.Struct(f"{len(Event._fields)}q")
_FRAME = re.compile(r"  (.*)\+(0x[0-9a-f]+)\n")
# A thread may compute this long without a point, beside some plain runs, before the others are let go on.
_SPIN_SECONDS, _SPIN_PLAIN_RUNS = 0.25, 4


@dataclass(frozen=True)
class OrtUser:
    """A process of the command that reached ORT."""

    pid: int
    executable: str
    nth: int
    library: str
    version: str
    loaded: list[str]
    runs: int
    # The Runs of the children that it forked, and the processor time of all.
    forked_runs: int
    run_seconds: float


class Exchange:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("w+b") as file:
            # Not sparse: on a full disk this fails here, and not with SIGBUS in the program.
            os.posix_fallocate(file.fileno(), 0, ctypes.sizeof(api.program_exchange))
            self._memory = mmap.mmap(file.fileno(), 0)
        self._shared = api.program_exchange.from_buffer(self._memory)
        self.result: Any = self._shared.result

    def ask_to_count(self) -> None:
        self._clear(self.result)
        self._shared.mode = api.ONLY_COUNTS

    def ask_for(self, plan: CommandPlan, trial: Trial, serves_forks: bool) -> None:
        shared, schedule = self._shared, trial.schedule
        assert schedule is not None
        self._clear(self.result)
        shared.mode = api.SCHEDULES_CALLS if plan.only_calls else api.SCHEDULES_ALL
        shared.executable, shared.library, shared.nth = (
            os.fsencode(plan.executable),
            os.fsencode(plan.library),
            plan.nth,
        )
        shared.serves_forks, shared.is_audit = serves_forks, trial.audit is not None
        shared.spin_limit_ns = int((_SPIN_SECONDS + _SPIN_PLAIN_RUNS * plan.plain_seconds) * 1e9)
        shared.run_ns = plan.run_ms * 1_000_000
        wakes = schedule.wakes[: api.MAX_WAKES]
        shared.preemption_count, shared.wake_count, shared.wakes[: len(wakes)] = (
            len(schedule.preemptions),
            len(wakes),
            wakes,
        )
        for number, each in enumerate(schedule.preemptions):
            at = each.at
            self._clear(shared.stacks[number])
            shared.preemptions[number] = api.preemption(
                each.thread, each.step, at.site, at.nth, at.address, at.instructions, at.passes, each.timeouts
            )

    @staticmethod
    def _clear(part: Any) -> None:
        ctypes.memset(ctypes.addressof(part), 0, ctypes.sizeof(part))

    @property
    def spins_found(self) -> int:
        count: int = ctypes.c_int.from_buffer(self._shared.marks).value
        return count

    @property
    def modules(self) -> tuple[str, ...]:
        return tuple(os.fsdecode(path.value) for path in self._shared.modules[: self._shared.module_count])

    @property
    def problem(self) -> str:
        return os.fsdecode(self.result.problem)

    @property
    def users(self) -> list[OrtUser]:
        return [
            OrtUser(
                each.pid,
                os.fsdecode(each.executable),
                each.nth,
                os.fsdecode(each.library),
                os.fsdecode(each.version),
                os.fsdecode(each.loaded).splitlines(),
                each.runs,
                each.forked_calls,
                each.run_ns / 1e9,
            )
            for each in self._shared.users[: self.result.user_count]
        ]

    def history(self, status: int | None) -> History:
        """All but the calls, and the words for where threads stopped."""
        result, shared = self.result, self._shared
        start, count = api.program_exchange.events.offset, min(result.event_count, api.MAX_EVENTS)
        record = CommandRecord(
            status,
            has_reached_ort=bool(result.pid),
            runs=result.runs,
            events=list(map(Event._make, _EVENT.iter_unpack(self._memory[start : start + count * _EVENT.size]))),
            has_all_events=count == result.event_count,
            misuse=Misuse(Rule(result.misuse), *map(_side, shared.sides)) if result.misuse else None,
            unscheduled_calls=result.unscheduled_calls,
            held_ns=result.held_ns,
            held_timeouts=result.held_timeouts,
            unfollowed=result.unfollowed,
            problem=self.problem,
        )
        switches = [
            Switch(
                number,
                "",
                done.parked_ns,
                done.resumed_ns,
                done.parked_at,
                stack=[*filter(None, shared.stacks[number])],
            )
            for number, done in enumerate(shared.preemptions[: shared.preemption_count])
            if done.parked_at
        ]
        return History(
            switches=switches,
            control_losses=result.losses,
            outside_cut_short=result.outside_cut_short,
            digest=result.digest,
            used_real_time=bool(result.used_real_time),
            wake_choices=result.wake_choices,
            command=record,
        )


def _side(side: Any) -> Side:
    frames = [(library, int(offset, 16)) for library, offset in _FRAME.findall(os.fsdecode(side.stack))]
    return Side(side.thread, side.call.decode(), frames)
