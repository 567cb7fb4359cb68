"""What the strategies say of their own progress, for the report's coverage. Plain data, so that it can travel."""

from dataclasses import dataclass, field
from typing import Literal

from ortstress.model.audit import Locking, Memory
from ortstress.model.sites import Site


@dataclass
class SharedWrite:
    """An instruction that wrote to memory which another thread could reach."""

    site: Site
    # As `describe_site` words it.
    where: str
    # The kind of step that made it.
    step: str
    memory: Memory | Literal["program"]
    # The weakest protection that it was seen under.
    locking: Locking
    node: str = ""
    op_type: str = ""
    # Whether a rival has run while a thread stood before it, and while one stood after it.
    raced: bool = False

    @property
    def is_unlocked(self) -> bool:
        return self.locking == "none"


@dataclass
class Exhaustion:
    """How far the search through all schedules of one variant's code has come."""

    schedules: int = 0
    is_finished: bool = False
    # Why those may not be all, as in "it draws random numbers".
    doubt: str = ""
    # The packages whose calls were taken as single steps.
    libraries: set[str] = field(default_factory=set)

    @property
    def is_complete(self) -> bool:
        return self.is_finished and not self.doubt


@dataclass
class Explored:
    # By `where`.
    writes: dict[str, SharedWrite] = field(default_factory=dict)
    # Variants whose audit has begun, and those whose audit has seen every situation.
    audits_begun: set[str] = field(default_factory=set)
    audits_finished: set[str] = field(default_factory=set)
    # Why shared writes cannot be seen here, if they cannot.
    audit_problem: str = ""
    # Whether a strategy would have gone on, given more time or trials.
    has_more_to_try: bool = False
    # An estimate of the trials that would finish the plan.
    trials_left: int = 0
    # By the variant's label.
    exhaustion: dict[str, Exhaustion] = field(default_factory=dict)

    def add(self, other: "Explored") -> None:
        for key, write in other.writes.items():
            if key not in self.writes or write.raced:
                self.writes[key] = write
        self.audits_begun |= other.audits_begun
        self.audits_finished |= other.audits_finished
        self.audit_problem = self.audit_problem or other.audit_problem
        self.has_more_to_try |= other.has_more_to_try
        self.trials_left += other.trials_left
        self.exhaustion |= other.exhaustion
