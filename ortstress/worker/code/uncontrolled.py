"""The gaps for what the user's code does beyond the scheduler's reach."""

from ortstress.worker.code.loader import Loader

_SESSIONS_KEPT = (
    "sessions_kept",
    "A session that your set-up creates is slow to load, so it was kept between trials, and a race on its first runs "
    "would be missed. Create it in a call, or `ortstress run` its model.",
)
_THREADS_NOT_SCHEDULED = (
    "threads_not_scheduled",
    "A thread that your code starts ran outside the schedule, so a race with it would be missed. It was waiting for "
    "something that is not modelled, such as a socket or an event loop, or `threading` did not start it. "
    "Call what it does from one of the threads that you race.",
)
_EVENT_LOOP = (
    "event_loop",
    "Your code runs an event loop. Its tasks are not interleaved and its waits are not modelled, so a race between "
    "tasks, or in what they hand to threads, would be missed. Race the plain functions that the tasks call.",
)


def uncontrolled(loader: Loader, has_unscheduled_threads: bool, has_event_loop: bool = False) -> list[tuple[str, str]]:
    """Kinds and messages."""
    seen = {
        _SESSIONS_KEPT: loader.sessions.are_any,
        _EVENT_LOOP: has_event_loop,
        _THREADS_NOT_SCHEDULED: has_unscheduled_threads,
    }
    return [gap for gap, is_seen in seen.items() if is_seen]
