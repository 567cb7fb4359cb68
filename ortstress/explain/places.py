"""Says where a failure happened in words: its native stacks, its function, and its node if an error names one."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import ortstress
from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding, NamedStack
from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject
from ortstress.explain.findings import raced_write
from ortstress.explain.interleaving import interleaving_of
from ortstress.explain.names import Place, locate
from ortstress.explain.names.spelling import shortened
from ortstress.model.history import Death, Frame
from ortstress.model.sites import Site, is_native, library_of, noted_libraries, offset_of

# Enough to get from inside a kernel to the executor. stacks.txt has the rest.
_MOST_FRAMES = 10
_MOST_STACKS = 4
# Code that everything calls says nothing about whose fault it is.
_UTILITIES = (
    "std::",
    "__gnu_cxx::",
    "__cxa",
    "absl::",
    "gsl::",
    "nsync::",
    "Eigen::",
    "operator ",
    "pybind11::",
    "concurrency::",
    "ThreadMain",
)
_RUNTIMES = ("libc.", "libc-", "libstdc++.", "libgcc_s.", "libpthread", "ld-linux", "linux-vdso")
_MEMORY = {
    "heap": "the heap",
    "global": "a global",
    "input": "the caller's input",
    "shard": "memory that two threads of one Run both write",
}
_LOCKING = {
    "none": "with no lock held",
    "reader": "under a reader's lock",
    "differing": "under a lock that other writers do not hold",
    "atomic": "atomically",
    "exclusive": "under a lock",
}
_FAILED_NODE = re.compile(r"while running (\S+) node\. Name:'(.*?)' Status Message")
_FAILED_CHECK = re.compile(r"\.(?:cc|cpp|h):\d+ ([^\n]*?::[^\n]*?\((?:[^()\n]|\([^()\n]*\))*\))")


class _Stack(NamedTuple):
    title: str
    places: list[Place]


def _library_paths(runner: Runner, subject: Subject) -> list[str]:
    """By module number. A library whose path is not known keeps its bare name, and gets no names."""
    worker = runner.worker_for(subject.plan.process, is_template=subject.plan.code is not None)
    known = [*noted_libraries().values(), *worker.libraries]
    if subject.inventory is not None:
        known += subject.inventory.libraries
    by_name = {os.path.basename(path): path for path in known}
    return [by_name.get(module, module) for module in subject.build.modules]


def _is_runtime(library: str) -> bool:
    is_ours = library.startswith(os.path.join(os.path.dirname(ortstress.__file__), ""))
    return is_ours or os.path.basename(library).startswith(_RUNTIMES)


def place_of(runner: Runner, subject: Subject, site: Site) -> Place:
    """For a native site."""
    return locate(library_of(site, _library_paths(runner, subject)), offset_of(site))


class Places:
    """The named stacks of one failing trial."""

    def __init__(self, runner: Runner, outcome: Outcome) -> None:
        self._outcome = outcome
        self._libraries = _library_paths(runner, outcome.subject)
        self._modules = {os.path.basename(library).partition(".")[0] for library in self._libraries}
        # For each site of a preemption: the lines that say where that is.
        self._words: dict[Site, list[str]] = {}
        death = outcome.history.death
        self._stacks = list(self._at_death(death) if death else self._at_preemptions(runner))[:_MOST_STACKS]
        self._target = raced_write(outcome.trial)
        if self._target is not None:
            # First, since a crash is only where the damage showed.
            self._stacks.insert(
                0, _Stack("The write that was raced", self._named(self._target.site, self._target.stack))
            )

    def fill_in(self, finding: Finding, symptom: Symptom) -> None:
        shown = self._stacks
        if self._target is not None and not self._outcome.history.death:
            # A thread that was stopped beside the write has the write's own callers.
            shown = [shown[0], *(each for each in shown[1:] if each.places[1:] != shown[0].places[1:])]
        finding.stacks = [NamedStack(each.title, [str(place) for place in each.places]) for each in shown]
        finding.interleaving = interleaving_of(self._outcome, symptom, self._words_for)
        if self._target and self._target.node and not finding.node:
            finding.node, finding.op_type = self._target.node, self._target.op_type
        finding.crashed_in = self._crashed_function()
        calls = self._outcome.history.calls
        error = next((call.error for call in calls if (call.thread, call.step) == (symptom.thread, symptom.step)), None)
        if node := _FAILED_NODE.search(error or ""):
            finding.op_type, finding.node = node[1], finding.node or node[2]
        if check := _FAILED_CHECK.search(error or symptom.message):
            finding.function, finding.function_is_guess = shortened(check[1]), False
        elif nearest := next(filter(None, (self._nearest_name(stack.places) for stack in self._stacks)), None):
            finding.function, finding.function_is_guess = nearest.function, nearest.is_guess

    def _crashed_function(self) -> str:
        """In whatever library it lies. The C and C++ runtimes crash only on behalf of their callers."""
        death = self._outcome.history.death
        frames = next((stack.frames for stack in death.stacks if stack.has_crashed), []) if death else []
        own = [frame for frame in frames if not _is_runtime(frame.library)]
        inside = itertools.takewhile(lambda frame: frame.library == own[0].library, own[:_MOST_FRAMES])
        places = [locate(frame.library, frame.offset, frame is not frames[0]) for frame in inside]
        named = self._nearest_name(places, {place.module for place in places})
        return named.name if named else places[0].address if places else ""

    def notes(self) -> list[str]:
        if self._target is None:
            return []
        place = self._stacks[0].places[0]
        return [f"It races a write to {_MEMORY[self._target.memory]}, made {_LOCKING[self._target.locking]}: {place}."]

    def _named(self, site: Site, stack: Sequence[Site]) -> list[Place]:
        callers = stack[1:] if site in stack[:1] else stack
        return [self._locate(site), *(self._locate(each, returned_to=True) for each in callers)][:_MOST_FRAMES]

    def _words_for(self, site: Site) -> list[str]:
        if site in self._words:
            return self._words[site]
        return self._said([self._locate(site)]) if is_native(site) else []

    def _said(self, places: list[Place]) -> list[str]:
        innermost, nearest = places[0], self._nearest_name(places)
        lines = []
        if innermost.function:
            lines.append(", ".join(filter(None, [f"in {innermost.name}", innermost.source])))
        if nearest and nearest.offset != innermost.offset:
            lines.append(f"under {nearest.name}")
        return [*lines, innermost.landmark] if innermost.landmark else lines

    def _nearest_name(self, places: list[Place], modules: set[str] | None = None) -> Place | None:
        """Past a frame with no name it is a guess, since that frame may be the one to blame."""
        modules = modules or self._modules
        own = [place for place in places if place.module in modules and not place.function.startswith(_UTILITIES)]
        for depth, place in enumerate(own):
            if place.function:
                return dataclasses.replace(place, is_guess=place.is_guess or depth > 0)
        return None

    def _locate(self, site: Site, returned_to: bool = False) -> Place:
        return locate(library_of(site, self._libraries), offset_of(site), returned_to)

    def _at_preemptions(self, runner: Runner) -> Iterator[_Stack]:
        trial = self._outcome.trial
        if trial.schedule is None or not any(is_native(switch.site) for switch in self._outcome.history.switches):
            return
        # Unwinding is too slow for a search, so only a survey records stacks.
        survey = runner.run(self._outcome.subject, dataclasses.replace(trial, survey=True))
        for switch in survey.history.switches:
            if is_native(switch.site):
                places = self._named(switch.site, switch.stack)
                self._words[switch.site] = self._said(places)
                thread = trial.thread_name(trial.schedule.preemptions[switch.preemption].thread)
                yield _Stack(f"{thread}, where it was preempted", places)

    def _at_death(self, death: Death) -> Iterator[_Stack]:
        """The thread that crashed comes first, then those of the program. Idle pool threads come last."""
        for stack in sorted(death.stacks, key=lambda each: (not each.has_crashed, each.thread is None)):
            frames = self._without_ours(stack.frames)
            is_idle = stack.thread is None and not stack.has_crashed and death.kind == "crash"
            if frames and not is_idle:
                name = "a thread of ORT's" if stack.thread is None else self._outcome.trial.thread_name(stack.thread)
                title = f"{name}, which crashed" if stack.has_crashed else f"{name}, at the {death.kind}"
                places = [locate(each.library, each.offset, each is not stack.frames[0]) for each in frames]
                yield _Stack(title, places)

    def _without_ours(self, frames: list[Frame]) -> list[Frame]:
        """ORT's frames, and the one that they called last, such as abort's. None of the scheduler's or Python's."""
        names = {os.path.basename(library) for library in self._libraries}

        def is_foreign(frame: Frame) -> bool:
            return os.path.basename(frame.library) not in names

        inner = list(itertools.takewhile(is_foreign, frames))
        own = list(itertools.filterfalse(is_foreign, frames))
        called = [frame for frame in inner[-1:] if os.path.basename(frame.library).startswith(("libc.", "libstdc++."))]
        return [*called, *own][:_MOST_FRAMES] if own else []
