"""Expands a variant's actors into threads of steps."""

from ortstress.data.trial import Step, Thread
from ortstress.scenario.variant import Variant


def lanes_of(variant: Variant, session: str) -> dict[str, str]:
    """For each thread that replays on the session, the name of its own copy of that session."""
    scenario = variant.scenario
    if scenario.sessions[session].graph.shared_session:
        return {}
    threads = [
        _thread_name(name, number, actor.threads)
        for name, actor in scenario.actors.items()
        if session in (actor.session or scenario.sessions) and any(action.uses_lane for action in actor.actions)
        for number in range(actor.threads)
    ]
    return {thread: f"{session}[{number}]" for number, thread in enumerate(threads)}


def _thread_name(actor: str, number: int, threads: int) -> str:
    return actor if threads == 1 else f"{actor}[{number}]"


def expand_actors(variant: Variant) -> tuple[Thread, ...]:
    scenario = variant.scenario
    lanes = {session: lanes_of(variant, session) for session in scenario.sessions}
    threads = []
    for name, actor in scenario.actors.items():
        sessions = actor.session or list(scenario.sessions)
        for number in range(actor.threads):
            thread, steps = _thread_name(name, number, actor.threads), []
            for turn in range(actor.repeat * len(sessions)):
                session = sessions[(number + turn) % len(sessions)]
                copies = lanes[session]
                # A thread with no lane of its own, such as a profiler, addresses every lane.
                targets = [copies[thread]] if thread in copies else list(copies.values()) or [session]
                for action in actor.actions:
                    steps += [Step.of(action, target) for target in (targets[:1] if action.is_idle else targets)]
            threads.append(Thread(thread, tuple(steps)))
    return tuple(threads)
