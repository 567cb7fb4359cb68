"""The results of start, end and close fit some serial order that respects real time.

A start opens a window unless one is open. An end or a close returns a trace if one is open, and
nothing otherwise. The search is Wing and Gong's, with visited states remembered.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ortstress.checks.evidence import Evidence, GaveUp, Remark, Symptom
from ortstress.model.history import Call

# About a second of search. The states grow exponentially with the threads that overlap.
_MAX_STATES = 200_000
_TOO_MANY_ORDERS = GaveUp(
    "linearizability",
    "starts and ends overlapped in too many ways to try every serial order. Use fewer profiling threads.",
)


def check_linearizability(evidence: Evidence) -> Iterator[Remark]:
    by_instance: dict[int, list[Call]] = defaultdict(list)
    for call in evidence.history.calls:
        if call.traits.profiles:
            by_instance[call.instance].append(call)
    for calls in by_instance.values():
        if any(call.error for call in calls):
            continue  # its effect is unknown, and the error is a finding already
        plan = evidence.plan.sessions[calls[0].session]
        has_order = is_linearizable(calls, plan.profiles_from_start)
        if has_order is None:
            yield _TOO_MANY_ORDERS
        elif not has_order:
            ordered = sorted(calls, key=lambda call: call.begin)[:8]
            told = ", ".join(f"{call.kind} {'did' if call.changed_window else 'did not'} act" for call in ordered)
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
            is_start = call.traits.opens_window
            state = ((*done[:index], done[index] + 1, *done[index + 1 :]), is_start)
            if call.begin <= first_return and call.changed_window == (is_start != is_open) and state not in visited:
                visited.add(state)
                frontier.append(state)
    return False
