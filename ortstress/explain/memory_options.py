"""Says whether a leak or a wrong answer goes away with the arena, memory patterns or memory reuse off."""

import dataclasses
from collections.abc import Iterator

from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.engine.subject import Subject
from ortstress.explain.ablations import Effect, Failure
from ortstress.model.steps import ShrinkArena
from ortstress.model.trial import Trial
from ortstress.search.hunt import Reproducer

ARENA, PATTERNS, REUSE = "enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"
_NAMES = {ARENA: "ORT's memory arena", PATTERNS: "memory patterns", REUSE: "memory reuse"}
_KINDS = ("leak", "wrong_output")


def explain_memory_options(reproducer: Reproducer, outcome: Outcome, finding: Finding, seconds: float) -> None:
    """Sets the finding's `stopped_by`, and adds a note. `finding.replay` must be the rate of this outcome's trial."""
    options = list(_options_in_use(outcome.subject, outcome.trial))
    if finding.kind not in _KINDS or not options or not finding.replay.hits:
        return
    failure = Failure(reproducer, outcome, finding.kind, finding.replay, seconds / len(options))
    by_effect: dict[Effect, list[str]] = {effect: [] for effect in Effect}
    for option in options:
        effect = failure.effect_of(_without(outcome.subject, option), outcome.trial, with_control=True)
        by_effect[effect].append(option)
    finding.stopped_by = by_effect[Effect.STOPS]
    finding.notes.append(_in_words(by_effect))


def _options_in_use(subject: Subject, trial: Trial) -> Iterator[str]:
    """Those that are on, and that can be turned off without changing what the trial does."""
    process = subject.plan.process
    # The user's own code makes its own sessions, and a captured graph fixes its memory.
    if subject.has_lanes or any(step.action.calls_code for step in trial.steps):
        return
    can_be_off = {
        ARENA: not (process.shared_allocator or trial.actions(ShrinkArena)),
        PATTERNS: True,
        # The C API has no way to set it.
        REUSE: process.api == "python",
    }
    for option, is_possible in can_be_off.items():
        if is_possible and any(subject.plan.sessions[name].options.get(option, True) for name in trial.sessions):
            yield option


def _without(subject: Subject, option: str) -> Subject:
    sessions = {
        name: dataclasses.replace(plan, options={**plan.options, option: False})
        for name, plan in subject.plan.sessions.items()
    }
    return dataclasses.replace(subject, plan=dataclasses.replace(subject.plan, sessions=sessions))


def _in_words(by_effect: dict[Effect, list[str]]) -> str:
    sentences = [
        f"Turning off {_NAMES[option]} makes it go away ({option}: false)." for option in by_effect[Effect.STOPS]
    ]
    if staying := by_effect[Effect.STILL_FAILS]:
        sentences.append(f"Turning off {_either(staying)} does not help.")
    if unknown := by_effect[Effect.UNDETERMINED]:
        sentences.append(f"There was too little time to tell whether turning off {_either(unknown)} helps.")
    return " ".join(sentences)


def _either(options: list[str]) -> str:
    *others, last = (_NAMES[option] for option in options)
    return f"{', '.join(others)} or {last}" if others else last
