"""The process neither crashes nor hangs."""

import re
import signal
from collections.abc import Iterator

from ortstress.checks.causes import cause_of, essence
from ortstress.checks.evidence import Evidence, Symptom
from ortstress.data.history import Death

_LAST_WORDS = re.compile(r"^\s*what\(\):\s*(.+)$", re.MULTILINE)


def check_death(evidence: Evidence) -> Iterator[Symptom]:
    history = evidence.history
    for call in history.calls:
        if call.child_signal:
            name = signal.Signals(call.child_signal).name
            yield Symptom.at(
                call, "crash", "forked child", f"a forked child died of {name}{_last_words(history.stderr)}"
            )
    death = history.death
    if death is None:
        return
    if death.kind == "crash":
        words = _last_words(history.stderr)
        # Without a message, one corruption may end in any signal.
        yield Symptom("crash", cause_of(words), f"{death.signal} {_whereabouts(evidence, death)}{words}")
    elif death.deadlock:
        yield Symptom("hang", "", f"deadlock: {death.deadlock}")
    else:
        yield Symptom("hang", "", f"no progress {_whereabouts(evidence, death)}")


def _last_words(stderr: str) -> str:
    found = _LAST_WORDS.findall(stderr)
    return f": {essence(found[-1])}" if found else ""


def _whereabouts(evidence: Evidence, death: Death) -> str:
    if death.phase != "running":
        return f"while {death.phase} sessions"
    kinds = {
        thread.steps[done % len(thread.steps)].kind
        for thread, (done, inside) in zip(evidence.trial.threads, death.progress, strict=True)
        if inside
    }
    return f"in {' and '.join(sorted(kinds))}" if kinds else "after the last step returned"
