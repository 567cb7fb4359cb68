"""Scripts: the sequences of steps that are audited, so that each kind of step is seen in each of its states."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ortstress.engine.subject import Subject
from ortstress.model.audit import Audit
from ortstress.model.plan import SERIAL_OPTIONS
from ortstress.model.steps import CreateSession, DropSession
from ortstress.model.trial import Schedule, Step, Thread, Trial
from ortstress.search.pairs import situations_of
from ortstress.workers.reference import References

# Inputs may take different branches, so several are audited. A large model gets one of each shape, and a second
# of the first: a session's first run, a later one, and a new shape.
_MOST_INPUTS = 6
_MOST_SHAPES_OF_LARGE = 2
# Each step of an audit has a thread, and a longer script shows few new states.
_MOST_STEPS = 12
# Each kind of rival multiplies the trials for a write.
_MOST_RIVALS = 6

Rival = tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Script:
    subject: Subject
    steps: tuple[Step, ...]
    # What other threads may do meanwhile: each is one step, after those that it needs. Plain runs come first.
    rivals: tuple[Rival, ...]
    # The first steps may be there only to show what an ordinary run writes, which another script races.
    baseline_steps: int = 0
    # Whether the trial's sessions are left for its steps to create, as the first of their process.
    creates_first: bool = False
    # Whether the native threads that its steps use must be under the schedule, which they are only in a fork.
    needs_threads: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it is one kind of call, over several inputs."""
        return all(map(_is_plain, self.steps))

    @property
    def program(self) -> Trial:
        """With no threads yet."""
        program = self.subject.program()
        used = {step.session for steps in (self.steps, *self.rivals) for step in steps}
        sessions = () if self.creates_first else tuple(name for name in program.sessions if name in used)
        # The user's code keeps its worker, whose imports are expensive.
        from_template = self.subject.plan.code is None or self.needs_threads
        return Trial(sessions, (), from_template=from_template, fresh_process=self.creates_first)

    def names_for(self, victim: Step, rival: Step | None) -> tuple[str, str]:
        """Two threads of the scenario that take these steps."""
        takers = [
            [thread.name for thread in self.subject.threads if _kind_of(step) in map(_kind_of, thread.steps)]
            for step in (victim, rival or victim)
        ]
        pairs = itertools.product(*takers)
        return next(((one, other) for one, other in pairs if one != other), (takers[0][0], takers[1][0]))

    def one_by_one(self, audit: Audit | None = None) -> Trial:
        """With no audit, this surveys the same steps as an ordinary trial takes them."""
        threads = tuple(Thread(self.names_for(step, None)[0], (step,)) for step in self.steps)
        trial = dataclasses.replace(self.program, threads=threads, schedule=Schedule(tuple(range(len(threads)))))
        return dataclasses.replace(trial, survey=True, audit=audit, from_template=trial.from_template or bool(audit))

    @property
    def essence(self) -> object:
        """Equal for scripts of two variants whose audits would show the same."""
        plan = self.subject.plan
        sessions = [plan.sessions[name] for name in self.program.sessions]
        if not all(step.action.runs for step in self.steps):
            sessions = [dataclasses.replace(each, options=each.options | SERIAL_OPTIONS) for each in sessions]
        return plan.process, sessions, [step.signature for step in self.steps], self.creates_first


def scripts_of(subject: Subject) -> list[Script]:
    """Those of plain runs come first, unless no other thread runs: then the other steps are the likelier cause."""
    scripts: dict[tuple[str, ...], Script] = {}
    # Copies of one actor give the same scripts, and there may be hundreds.
    distinct = {tuple(step.signature for step in thread.steps): thread for thread in reversed(subject.threads)}
    for thread in reversed(distinct.values()):
        others = [other for other in subject.threads if other is not thread]
        for script in _scripts_of_thread(subject, thread, others):
            scripts.setdefault(tuple(step.signature for step in script.steps), script)
    runs_meet = any(
        script.is_plain and script.rivals and _is_plain(script.rivals[0][-1]) for script in scripts.values()
    )
    return sorted(scripts.values(), key=lambda script: script.is_plain != runs_meet)


def _scripts_of_thread(subject: Subject, thread: Thread, others: Sequence[Thread]) -> Iterator[Script]:
    distinct = {_kind_of(step): step for step in reversed(thread.steps) if _can_be_audited(step)}
    own = [distinct[kind] for kind in dict.fromkeys(map(_kind_of, thread.steps)) if kind in distinct]
    rivals = _rivals(others)
    script = functools.partial(Script, subject, rivals=rivals)
    for step in filter(_is_plain, own):
        yield script(steps=tuple(dataclasses.replace(step, input=number) for number in _inputs_to_audit(subject, step)))
    if all(map(_is_plain, own)):
        return
    # A run follows each step that may change what runs do, or write what they read.
    runs = [rival[-1] for rival in reversed(rivals) if _is_plain(rival[-1])]
    run_on = {run.session: run for run in runs}
    steps = [run_on[own[0].session]] if own[0].session in run_on else []
    baseline_steps = len(steps)
    for step, following in zip(own, [*own[1:], None], strict=True):
        steps.append(step)
        # After a drop, a run would only create the session again.
        needs_no_run = _is_plain(step) or isinstance(step.action, DropSession) or (following and _is_plain(following))
        if step.session in run_on and not needs_no_run:
            steps.append(run_on[step.session])
    yield script(steps=tuple(steps[:_MOST_STEPS]), baseline_steps=baseline_steps)
    if isinstance(own[0].action, CreateSession) and not subject.is_large:
        yield script(steps=(own[0],), creates_first=True)


def _kind_of(step: Step) -> object:
    """Settings that only tell the worker what to do with the answer make no other kind of Run."""
    action = step.action
    if action.runs and action.settings.keys() <= {"hold"}:
        return step.kind, step.session
    return step.signature


def _is_plain(step: Step) -> bool:
    return step.action.takes_input and not step.action.writes_own_trace


def _can_be_audited(step: Step) -> bool:
    return not (step.action.is_idle or step.action.forks or step.action.exits)


def _rivals(others: Sequence[Thread]) -> tuple[Rival, ...]:
    found: dict[object, Rival] = {}
    for thread in others:
        for situation in situations_of(thread):
            last = situation.steps[-1]
            if _can_be_audited(last):
                needed = [step for step in situation.steps[:-1] if _can_be_audited(step) and not _is_plain(step)]
                found.setdefault(_kind_of(last), (last,) if _is_plain(last) else (*needed, last))
    return tuple(sorted(found.values(), key=lambda rival: not _is_plain(rival[-1]))[:_MOST_RIVALS])


def inputs_by_shape(subject: Subject, step: Step) -> list[list[int]]:
    """The step's inputs in groups of one shape, the smallest first."""
    if not (step.action.takes_input and step.action.uses_session):
        return [list(range(subject.input_count(step)))]
    return _inputs_by_shape(subject, step.session)


@functools.lru_cache(maxsize=4)
def _inputs_by_shape(subject: Subject, session: str) -> list[list[int]]:
    groups: dict[tuple[tuple[int, ...], ...], list[int]] = {}
    for number, feed in enumerate(References(subject.plan.sessions[session]).feeds):
        shapes = tuple(value.shape if isinstance(value, np.ndarray) else (len(value),) for value in feed.values())
        groups.setdefault(shapes, []).append(number)
    return [groups[shapes] for shapes in sorted(groups, key=lambda shapes: sum(map(np.prod, shapes)))]


def _inputs_to_audit(subject: Subject, step: Step) -> list[int]:
    smallest, *larger = inputs_by_shape(subject, step)
    first = [smallest[0], smallest[1 % len(smallest)]]
    if subject.is_large:
        return first + [group[0] for group in larger[: _MOST_SHAPES_OF_LARGE - 1]]
    rest = [group[0] for group in larger] + smallest[2:] + [number for group in larger for number in group[1:]]
    # The last goes back to a shape that has been seen, which a cache may have dropped.
    inputs = [*first, *rest][:_MOST_INPUTS] + smallest[: bool(larger)]
    # A custom operator or somebody's own plugin may write only now and then, as when it refreshes or evicts.
    is_custom = subject.plan.process.custom_ops or not all(provider.name for provider in subject.plan.providers)
    return list(itertools.islice(itertools.cycle(inputs), _MOST_STEPS)) if is_custom else inputs
