"""What travels between the client and its tasks, as JSON."""

import msgspec

from ortstress.campaign.counts import Counts
from ortstress.checks.evidence import Symptom
from ortstress.model.history import History
from ortstress.model.trial import Trial
from ortstress.profiling.statistics import Collected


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

    @property
    def abandoned(self) -> str:
        """Names the event that says that nobody listens any more, so that even a trial under way is ended."""
        return f"{self.name}-abandoned"


class Failure(msgspec.Struct):
    label: str
    strategy: str
    trial: Trial
    history: History
    symptoms: list[Symptom]


class News(msgspec.Struct):
    """What a task has done since it last wrote. Sent at once when there is a failure in it."""

    task: int
    counts: Counts = msgspec.field(default_factory=Counts)
    failures: list[Failure] = []
    is_first: bool = False
    # The task has done its share, or has given up for the reason in `problem`.
    is_last: bool = False
    # Sent with the last news.
    statistics: Collected | None = None
    problem: str = ""
