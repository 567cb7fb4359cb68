"""The results of start, end and close fit some serial order that respects real time.

A start opens a window unless one is open. An end or a close returns a trace if one is open, and
nothing otherwise. The search is Wing and Gong's, with visited states remembered.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ortstress.checks.evidence import Evidence, Symptom
from ortstress.data.history import Call

_MAX_STATES = 200_000


def check_linearizability(evidence: Evidence) -> Iterator[Symptom]:
    by_instance: dict[int, list[Call]] = defaultdict(list)
    for call in evidence.history.calls:
        if call.kind in ("start_profiling", "end_profiling", "close"):
            by_instance[call.instance].append(call)
    for calls in by_instance.values():
        if any(call.error for call in calls):
            continue  # its effect is unknown, and the error is a finding already
        plan = evidence.plan.sessions[calls[0].session]
        if is_linearizable(calls, plan.profiles_from_start) is False:
            ordered = sorted(calls, key=lambda call: call.begin)[:8]
            told = ", ".join(f"{call.kind} {'did' if call.result else 'did not'} act" for call in ordered)
            message = f"under guard {plan.guard}, no serial order explains the profiling calls: {told}"
            yield Symptom("protocol", "not linearizable", message)


def is_linearizable(calls: Sequence[Call], open_at_first: bool) -> bool | None:
    """None if the search grew too large to tell."""
    by_thread: dict[int, list[Call]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.begin):
        by_thread[call.thread].append(call)
    threads = list(by_thread.values())
    frontier = [((0,) * len(threads), open_at_first)]
    visited = set(frontier)
    while frontier:
        done, is_open = frontier.pop()
        waiting = {index: thread[done[index]] for index, thread in enumerate(threads) if done[index] < len(thread)}
        if not waiting:
            return True
        if len(visited) > _MAX_STATES:
            return None
        first_return = min(call.end for call in waiting.values())
        for index, call in waiting.items():
            is_start = call.kind == "start_profiling"
            state = ((*done[:index], done[index] + 1, *done[index + 1 :]), is_start)
            if call.begin <= first_return and bool(call.result) == (is_start != is_open) and state not in visited:
                visited.add(state)
                frontier.append(state)
    return False
