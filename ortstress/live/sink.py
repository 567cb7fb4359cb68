"""Where events go. Each sink has its own level and keywords."""

from collections.abc import Callable
from dataclasses import dataclass

from ortstress.model.plan import LOG_LEVELS

KEYWORDS = ("session", "run", "profiling", "logs")
VERBOSE, INFO, WARNING, ERROR, FATAL = range(len(LOG_LEVELS))


@dataclass(eq=False)
class Sink:
    # Takes one JSON line, and must not block.
    write: Callable[[bytes], None]
    level: int = INFO
    keywords: frozenset[str] = frozenset(KEYWORDS)
    # Told of events that were never formatted, because there were too many.
    skip: Callable[[int], None] = lambda count: None

    def wants(self, level: int, keyword: str) -> bool:
        return level >= self.level and keyword in self.keywords
