"""Starts and ends exclude each other, and a run records only in a window that is ready and not ended."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, Symptom
from ortstress.model.history import Transition, Window


def check_exclusion(evidence: Evidence) -> Iterator[Symptom]:
    guards = {name: plan.guard for name, plan in evidence.plan.sessions.items()}
    # Unguarded, an initial window is ORT's own business: nothing of ours stands in between to observe.
    windows = {w.number: w for w in evidence.history.windows if not (w.initial and guards[w.session] == "none")}
    changes: dict[int, list[tuple[Transition, str, Window]]] = defaultdict(list)
    for window in windows.values():
        changes[window.instance] += [(ending, "end", window) for ending in window.endings]
        if window.opening:
            changes[window.instance].append((window.opening, "start", window))
    for of_instance in changes.values():
        of_instance.sort(key=lambda change: change[0].begin)
        for (one, first, window), (other, second, its_window) in itertools.pairwise(of_instance):
            repeated = first == second and (first == "start" or window is its_window)
            if other.begin < one.end or repeated:
                pair = f"two {first}s" if first == second else "a start and an end"
                message = f"{pair} collided: guard {guards[window.session]} let both change the profiler"
                yield Symptom("protocol", "collision", message, other.thread, other.step)
    for call in evidence.history.calls:
        entered = windows.get(call.window)
        if entered is None:
            continue
        culprit = f"guard {guards[entered.session]} let a run into a window"
        if entered.opening and call.admitted < entered.opening.end:
            yield Symptom.at(call, "protocol", "early", f"{culprit} before the profiler was ready")
        elif entered.endings and call.admitted > entered.endings[0].end:
            yield Symptom.at(call, "protocol", "late", f"{culprit} after the profiler had ended")
