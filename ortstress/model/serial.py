"""What set-up asks of a worker, and gets back: runs of one new session, on one thread."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class SerialRequest:
    # The number of each run's input.
    inputs: tuple[int, ...]
    # Store the last run's outputs under this name, in the session's folder. Without one, every run is judged.
    save_as: str = ""
    profiled: bool = False
    # Graph sessions: capture, and trace one replay per input.
    replays: bool = False
    # Run in a fork of a session that has never run, which stays for the next such request.
    forked: bool = False


@dataclass(frozen=True)
class SerialRun:
    input: int
    seconds: float
    # Of the calling thread, so a busy machine does not change it.
    cpu_seconds: float
    error: str = ""
    mismatch: str = ""
    # The outputs that differ from their references.
    differing: tuple[str, ...] = ()
    # Of each output's bytes.
    digests: tuple[str, ...] = ()


@dataclass(frozen=True)
class SerialAnswer:
    creation_seconds: float = 0.0
    # They end with the first error.
    runs: tuple[SerialRun, ...] = ()
    trace: str = ""
    # Why ORT would not create the session.
    refusal: str = ""
    # Whether it was forked after all, so that nothing has run in the worker itself.
    was_forked: bool = False
    # By provider: the operator of each of its nodes. None on ORT's own CPU provider, and where ORT cannot say.
    nodes: dict[str, list[str]] | None = None
    # What is wrong with the profile that its provider wrote.
    profile_problem: str = ""
    # By module number: the path of each library that came under control as it was loaded.
    libraries: dict[int, str] = field(default_factory=dict)
