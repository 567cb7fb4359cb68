"""Looks at the threads of the user's code while they stand still: where they wait, and what they have raised."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from ortstress.adapters import futures, loops
from ortstress.adapters.world import OURS, UserThread, world
from ortstress.targets.judging.observations import Blockage, ThreadError
from ortstress.targets.judging.raising import result_of_raised


def deadline_of(thread: UserThread) -> float | None:
    """On the trial's clock, if it is in a timed wait."""
    deadline: int = thread.scheduler.core.sched_deadline(thread.slot)
    return None if deadline < 0 else deadline / 1e9


def pending_timeouts() -> list[tuple[float, UserThread]]:
    """Of the started threads, the earliest first."""
    timed = [(deadline, thread) for thread in world.started if (deadline := deadline_of(thread)) is not None]
    return sorted(timed, key=lambda each: each[0])


def waiting_for_ever() -> list[Blockage]:
    blocked = [thread for thread in world.started if thread.scheduler.core.sched_is_blocked(thread.slot)]
    return blockages_of([thread for thread in blocked if deadline_of(thread) is None])


def blockages_of(threads: Sequence[UserThread]) -> list[Blockage]:
    frames = sys._current_frames() if threads else {}
    return [_blockage(thread, frames.get(thread.ident)) for thread in threads]


def _blockage(thread: UserThread, frame: FrameType | None) -> Blockage:
    inside, where, holder = "", "", thread.waits_on.holder if thread.waits_on else None
    if thread.awaits is not None:
        frame, holder, (where, inside) = None, None, _place_of_await(thread.awaits)
    while frame is not None and not where:
        code = frame.f_code
        if label := world.label_of(code.co_filename):
            where = f"{label}:{frame.f_lineno}"
        elif code.co_name == "_join" and code.co_filename.startswith(OURS):
            inside = "Thread.join"
        elif not code.co_filename.startswith(OURS) and not code.co_name.startswith("_bootstrap"):
            inside = code.co_qualname
            if inside == "Condition.wait":
                holder = None  # it waits by taking a lock of its own twice
        frame = frame.f_back
    return Blockage(
        thread.name,
        thread.record.number,
        thread.is_caller,
        thread.function,
        where,
        inside,
        holder.name if holder else None,
        holder is not None and holder.is_done,
    )


def _place_of_await(coroutine: Any) -> tuple[str, str]:
    """The innermost line of the user's code, and the library's coroutine that it awaits."""
    where = inside = ""
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        if label := world.label_of(frame.f_code.co_filename):
            where, inside = f"{label}:{frame.f_lineno}", ""
        else:
            inside = inside or frame.f_code.co_qualname
        coroutine = coroutine.cr_await
    return where, inside if where else ""


def thread_errors() -> list[ThreadError]:
    errors = [_error(thread, error, "thread") for thread, error in world.errors]
    errors += [_error(thread, error, "future") for _, thread, error in futures.unread.values()]
    # asyncio's own mark on an exception that nobody has read.
    unread = [(thread, task) for thread, task in loops.tasks if getattr(task, "_log_traceback", False)]
    return errors + [_error(thread, error, "task") for thread, task in unread if (error := task.exception())]


def _error(thread: UserThread, error: BaseException, place: str) -> ThreadError:
    number, was_disturbed = thread.record.number, thread.record.early_timeouts > 0
    return ThreadError(thread.name, None if number < 0 else number, result_of_raised(error), place, was_disturbed)
