"""Whose fault a failure is: whether its program kept to what ORT promises."""

from ortstress.data.plan import Plan
from ortstress.data.trial import RUN_KINDS, Trial

PROMISED, UNSPECIFIED, MISUSE = "promised", "unspecified", "misuse"


def classify(plan: Plan, trial: Trial, kind: str, cause: str) -> tuple[str, str]:
    """One of the three words above, and the reason."""
    sessions = [plan.sessions[name] for name in trial.sessions]
    graphs = [session.graph for session in sessions if session.graph]
    steps, concurrent = trial.steps, len(trial.threads) > 1
    kinds = {step.kind for step in steps}
    sharers = sum(any(step.settings.get("binding") == "shared" for step in thread.steps) for thread in trial.threads)
    weakly_ended = {
        step.session for step in steps if step.kind == "end_profiling" and plan.sessions[step.session].guard != "drain"
    }
    rotated = trial.load is not None and trial.load.window_seconds and any(s.guard != "drain" for s in sessions)
    dropped_early = any(step.kind == "run_async" and len(step.settings.get("keep", ())) < 2 for step in steps)
    cases = [
        (sharers > 1, MISUSE, "several threads use one IOBinding, which is for one thread at a time"),
        (
            any(step.settings.get("stale") for step in steps),
            MISUSE,
            "a graph is replayed without writing its input",
        ),
        (
            concurrent and any(graph.shared_session or graph.racing_captures for graph in graphs),
            UNSPECIFIED,
            "racing captures and a graph session shared by threads are outside ORT's promises",
        ),
        (
            kind == "protocol" and any(session.guard != "drain" for session in sessions),
            UNSPECIFIED,
            "the guard's design allows this; guard drain does not",
        ),
        (
            kind == "trace_lost" and cause == "collision",
            UNSPECIFIED,
            "ORT does not promise distinct names for one prefix",
        ),
        (
            kind == "trace_incomplete" and cause == "cap",
            UNSPECIFIED,
            "ORT limits a trace, and does not promise more",
        ),
        ("fork" in kinds, UNSPECIFIED, "ORT promises nothing about a session in a forked child"),
        (
            (concurrent or "run_async" in kinds)
            and (rotated or any(step.kind in RUN_KINDS and step.session in weakly_ended for step in steps)),
            UNSPECIFIED,
            "ORT does not promise that end_profiling is safe beside runs; guard drain makes it so",
        ),
        (
            "run_async" in kinds and plan.process.api == "python" and (dropped_early or "drop_session" in kinds),
            UNSPECIFIED,
            "ORT does not say how long run_async needs its inputs, options and session",
        ),
    ]
    return next(((word, why) for applies, word, why in cases if applies), (PROMISED, "it uses ORT as documented"))
