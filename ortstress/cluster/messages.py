"""What travels between the client and its tasks, as JSON."""

import msgspec

from ortstress.checks.evidence import Symptom
from ortstress.data.history import History
from ortstress.data.trial import Trial
from ortstress.engine.results import VariantResult
from ortstress.profiling.statistics import Collected
from ortstress.search.explored import Explored


class Job(msgspec.Struct):
    # Names the queue of news and the stop event.
    name: str
    labels: list[str]
    tasks: int
    trials: int | None
    ort: str | None
    python: str | None
    version: str
    # A task stops by itself after this long, in case the client is gone.
    longest_seconds: float


class Failure(msgspec.Struct):
    label: str
    strategy: str
    trial: Trial
    history: History
    symptoms: list[Symptom]


class News(msgspec.Struct):
    """What a task has done since it last wrote. Sent at once when there is a failure in it."""

    task: int
    variants: list[VariantResult] = []
    strategies: dict[str, int] = {}
    paths: list[int] = []
    failures: list[Failure] = []
    is_first: bool = False
    # The rest comes with a task's last news.
    is_last: bool = False
    explored: Explored = msgspec.field(default_factory=Explored)
    statistics: Collected | None = None
    problem: str = ""
