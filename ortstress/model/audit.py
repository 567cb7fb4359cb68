"""The audit: what a trial asks of it, and the accesses to shared memory that it reports."""

from dataclasses import dataclass, field
from typing import Literal

from ortstress.model.sites import ORT_MODULE, Site, is_named_by_build_id, module_of

# "shard" is memory that two shards of one parallel section both write.
Memory = Literal["heap", "global", "input", "shard"]
LockMode = Literal["exclusive", "reader", "gil"]
# How a write is protected, from the weakest. "differing": its writers hold locks, but not the same one.
Locking = Literal["none", "reader", "differing", "atomic", "exclusive"]


@dataclass(frozen=True)
class Audit:
    """The trial's threads have one step each, and take them in order, with the arena off."""

    # Look only for writes that the shards of a parallel section have in common.
    shards: bool = False
    # Profile the sessions, to tell which node made each access. That adds accesses and points of its own.
    names_nodes: bool = False
    # Words whose reads are reported from the first step on. They are addresses in the forks of one template.
    watched_words: tuple[int, ...] = ()


@dataclass(frozen=True)
class HeldLock:
    address: int
    mode: LockMode
    is_global: bool


@dataclass
class Access:
    """One instruction's writes to shared memory in one step, or its reads of what was written there."""

    # Inside a call out of the controlled modules, such as memcpy, this is where the call returns.
    site: Site
    is_in_call: bool
    # The call instruction, if it could be told.
    call: Site
    is_read: bool
    is_atomic: bool
    count: int
    # The rest tells of the first access that was as weakly locked as any.
    memory: Memory
    address: int
    thread: int
    time: int
    # How many points its thread had passed in the step.
    points: int
    # The same for all accesses of one critical section.
    section: int
    # The last access was the `last_passes`-th after `last_points` points.
    last_points: int
    last_passes: int
    locks: list[HeldLock] = field(default_factory=list)
    stack: list[Site] = field(default_factory=list)
    node: str = ""
    op_type: str = ""

    @property
    def is_routine(self) -> bool:
        """Like ORT's or a provider's bookkeeping in every Run: a reference count, or a write under a lock."""
        is_locked = any(lock.mode != "reader" for lock in self.locks)
        is_in_runtime = module_of(self.site) == ORT_MODULE or is_named_by_build_id(self.site)
        return is_in_runtime and (self.is_atomic or is_locked)


@dataclass(frozen=True)
class Target:
    """The shared write that a trial races."""

    site: Site
    memory: Memory
    locking: Locking
    node: str = ""
    op_type: str = ""
    # The controlled frames, innermost first.
    stack: tuple[Site, ...] = ()
