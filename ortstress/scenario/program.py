"""Expands a variant's actors into threads of steps."""

from ortstress.model.steps import Action
from ortstress.model.trial import Step, Thread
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
        # An actor that only calls code has no session.
        sessions = actor.session or list(scenario.sessions)[:1] or [""]
        for number in range(actor.threads):
            thread = _thread_name(name, number, actor.threads)
            steps = []
            for turn in range(actor.repeat * len(sessions)):
                session = sessions[(number + turn) % len(sessions)]
                copies = lanes.get(session, {})
                # A thread with no lane of its own, such as a profiler, addresses every lane.
                targets = [copies[thread]] if thread in copies else list(copies.values()) or [session]
                for action in actor.actions:
                    steps += _steps_of(action, targets)
            threads.append(Thread(thread, tuple(steps)))
    return tuple(threads)


def _steps_of(action: Action, sessions: list[str]) -> list[Step]:
    if not action.uses_session:
        return [Step.of(action, "")]
    if action.is_idle:
        return [Step.of(action, sessions[0])]
    return [Step.of(action, session) for session in sessions]
