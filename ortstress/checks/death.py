"""The process neither crashes nor hangs. Two deaths are one finding if they happened in one place."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortstress.checks.causes import cause_of, essence
from ortstress.checks.evidence import Evidence, GaveUp, Symptom
from ortstress.model.history import Death, Frame, Stack
from ortstress.model.steps import Idle

_LAST_WORDS = re.compile(r"^\s*what\(\):\s*(.+)$", re.MULTILINE)
# How glibc's allocator says that it has found its heap broken. That happens far from whatever broke it.
_BROKEN_HEAP = re.compile(
    r"^(?:(?:free|malloc|realloc|munmap_chunk|malloc_consolidate|tcache_thread_shutdown)\(\): |double free|corrupted )",
    re.MULTILINE,
)
# Nothing tells a loop that never ends from one that goes round for each millisecond of a jump of time.
_AFTER_A_JUMP = ", after time had jumped at `idle`: it is stuck, or its work grows with the time that has passed"
_WAITED_OUTSIDE = (
    "a trial was ended while it waited for a socket or another process that did not answer, so it is unknown "
    "whether it hangs. Give that wait a timeout, or test with a stand-in that answers."
)


def check_death(evidence: Evidence) -> Iterator[Symptom | GaveUp]:
    history = evidence.history
    if history.command is not None:
        return  # checks/command.py judges how a command ended
    for call in history.calls:
        if call.child_signal:
            message = f"a forked child died of {signal.Signals(call.child_signal).name}{_last_words(history.stderr)}"
            yield Symptom.at(call, "crash", "forked child", message)
    if history.death is not None and history.death.waits_outside:
        yield GaveUp("hang", _WAITED_OUTSIDE)
    elif history.death is not None:
        symptom = symptom_of_death(evidence, history.death)
        is_serial = evidence.trial.serial and evidence.plan.code is not None
        yield replace(symptom, message=f"{symptom.message}; it fails serially") if is_serial else symptom


def symptom_of_death(evidence: Evidence, death: Death) -> Symptom:
    return (_crash if death.kind == "crash" else _hang)(evidence, death)


def _crash(evidence: Evidence, death: Death) -> Symptom:
    stderr, message = evidence.history.stderr, f"{death.signal} {_whereabouts(evidence, death)}"
    if words := _last_words(stderr):
        return Symptom("crash", cause_of(words), message + words)
    if _BROKEN_HEAP.search(stderr):
        return Symptom("crash", "broken heap", f"{message}: malloc found its heap corrupted")
    frames = next((stack.frames for stack in death.stacks if stack.has_crashed), [])
    # A stack overflows at whichever instruction of the recursion needs the next page.
    repeated = {frame for frame in frames if frames.count(frame) > len(frames) // 8 >= 4}
    place = _first_place(sorted(repeated, key=lambda frame: frame.offset) or frames, evidence.modules)
    return Symptom("crash", place, f"{message}, at {place}" if place else message)


def _hang(evidence: Evidence, death: Death) -> Symptom:
    stuck = [stack for stack in death.stacks if _is_stuck(stack, death)] or death.stacks
    # Without the first frame, which is anywhere in the loop of a thread that spins.
    places = sorted({_first_place(stack.frames[1:], evidence.modules) for stack in stuck} - {""})
    cause = " ".join(places)
    if death.deadlock:
        return Symptom("hang", cause, f"deadlock: {death.deadlock}")
    message = f"no progress {_whereabouts(evidence, death)}"
    message += f", at {', '.join(places)}" if places else ""
    return Symptom("hang", cause, message + (_AFTER_A_JUMP if _has_time_jumped(evidence, death) else ""))


def _has_time_jumped(evidence: Evidence, death: Death) -> bool:
    return evidence.trial.schedule is not None and any(
        isinstance(step.action, Idle)
        for thread, (done, inside) in zip(evidence.trial.threads, death.progress, strict=False)
        for step in thread.steps[: done + inside]
    )


def _is_stuck(stack: Stack, death: Death) -> bool:
    """A thread that is between steps, or idle in a pool, is in another place in every trial."""
    if stack.thread is None or stack.thread >= len(death.progress):
        return False
    return stack.thread in death.deadlocked if death.deadlocked else death.progress[stack.thread][1]


def _first_place(frames: Sequence[Frame], modules: Sequence[str]) -> str:
    for frame in frames:
        name = os.path.basename(frame.library)
        if name in modules:
            return f"{name.split('.')[0]}+{frame.offset:#x}"
    return ""


def _last_words(stderr: str) -> str:
    found = _LAST_WORDS.findall(stderr)
    return f": {essence(found[-1])}" if found else ""


def _whereabouts(evidence: Evidence, death: Death) -> str:
    if evidence.history.command is not None:
        return evidence.history.command.whereabouts
    if death.phase != "running":
        return f"while {death.phase} sessions"
    kinds = {
        thread.steps[done % len(thread.steps)].kind
        for thread, (done, inside) in zip(evidence.trial.threads, death.progress, strict=True)
        if inside
    }
    return f"in {' and '.join(sorted(kinds))}" if kinds else "after the last step returned"
