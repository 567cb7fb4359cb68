"""Turns what went wrong during set-up into findings, each with a trial that a case can hold."""

import dataclasses
from collections.abc import Iterator, Sequence

from ortstress.checks import check_all
from ortstress.checks.evidence import Evidence
from ortstress.engine.outcome import Outcome
from ortstress.engine.runner import Runner
from ortstress.engine.setup.asking import Observation
from ortstress.engine.subject import Subject
from ortstress.model.code import every_call
from ortstress.model.coverage import SerialFault
from ortstress.model.history import Call, History
from ortstress.model.steps import Run
from ortstress.model.trial import Step, Thread, Trial


def serial_fault(observation: Observation, threads: Sequence[Thread], sessions: Sequence[str]) -> SerialFault | None:
    """A case may hold only the scenario's own steps, so the one most like a plain run stands for it."""
    steps = [(thread, step) for thread in threads for step in thread.steps if step.session in sessions]
    if not steps:
        return None
    thread, step = max(steps, key=lambda each: _likeness(each[1]))
    inputs = observation.request.inputs
    program = Thread(thread.name, tuple(dataclasses.replace(step, input=number) for number in inputs))
    trial = Trial((step.session,), (program,), serial=True, fresh_process=True)
    calls = [
        Call(0, index, step.kind, step.session, run.input, error=run.error or None, mismatch=run.mismatch or None)
        for index, run in enumerate(observation.runs)
    ]
    return SerialFault(trial, observation.ending or History(calls))


def _likeness(step: Step) -> tuple[bool, ...]:
    action = step.action
    return action == Run(), isinstance(action, Run), action.runs and not action.is_async, action.takes_input


def with_serial_death(subject: Subject, program: Sequence[Thread], history: History) -> Subject:
    """For the user's code, which died in `history`. One thread makes the calls, in the order that set-up did."""
    assert history.death is not None
    steps = tuple(step for _, step in every_call(program))
    thread = Thread(next(thread.name for thread in program if thread.steps), steps)
    death = dataclasses.replace(history.death, phase="running", progress=[(0, True)])
    trial = Trial((), (thread,), serial=True, fresh_process=True)
    faults = (*subject.setup.faults, SerialFault(trial, dataclasses.replace(history, death=death)))
    return dataclasses.replace(subject, setup=dataclasses.replace(subject.setup, faults=faults))


def serial_outcomes(runner: Runner, subject: Subject) -> Iterator[Outcome]:
    """Each fault's trial is run. If it passes this time, what set-up saw still stands."""
    for fault in subject.setup.faults:
        outcome = runner.run(subject, fault.trial)
        seen = check_all(Evidence(subject.plan, fault.trial, fault.history, modules=subject.build.modules)).symptoms
        if outcome.symptoms:
            yield outcome
        if {symptom.kind for symptom in seen}.isdisjoint(symptom.kind for symptom in outcome.symptoms):
            yield Outcome(subject, fault.trial, fault.history, seen, len(fault.history.calls))
