"""Looks for a failure again without the user's real requests, and failing that, with as few as it uses."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from ortstress.engine.outcome import Outcome
from ortstress.engine.prepare import Preparer
from ortstress.engine.subject import Subject, samples_of
from ortstress.errors import BadInput, OrtStressError
from ortstress.explain.reduction.substitutes import failure_on
from ortstress.model.tensors import Value
from ortstress.model.trial import Step, Trial
from ortstress.scenario.inputs.maker import InputMaker, Recipe
from ortstress.scenario.requests import takes_input_of, with_session, without_requests
from ortstress.scenario.schema import Input
from ortstress.scenario.variant import Variant
from ortstress.search.hunt import Reproducer


class Requests:
    """Those of one session, in one failing trial."""

    def __init__(self, reproducer: Reproducer, outcome: Outcome, session: str, tries: int) -> None:
        """`tries` of the outcome's own trial are enough to see it fail."""
        self._reproducer = reproducer
        self._subject, self._trial = outcome.subject, outcome.trial.without_survey()
        self._session = session
        self._tries = tries
        self._real = samples_of(outcome.subject, session)
        self._used = sorted({step.input for step in self._trial.steps if self._takes_one(step)}) or [0]

    def generated(self) -> Outcome | None:
        """A trial that fails in the same way on generated inputs."""
        return next(
            filter(None, (failure_on(self._reproducer, *each, self._tries) for each in self._candidates())), None
        )

    def fewest(self) -> Outcome | None:
        """The same failure, in a subject that has only the requests which the trial uses."""
        subject = self._prepare(self._subject.variant, [self._real[number] for number in self._used])
        return (
            failure_on(self._reproducer, subject, self._renumbered(len(self._used)), self._tries) if subject else None
        )

    def _candidates(self) -> Iterator[tuple[Subject, Trial]]:
        variant = without_requests(self._subject.variant, self._session)
        # Of the same shapes first, since those mostly take the same way through ORT, and so keep the schedule.
        for inputs in (self._shaped_alike(variant), None):
            if inputs != [] and (subject := self._prepare(variant, inputs)):
                yield subject, self._renumbered(len(samples_of(subject, self._session)))

    def _shaped_alike(self, variant: Variant) -> list[list[Value]]:
        """Empty if there can be none."""
        session, model = variant.scenario.sessions[self._session], self._subject.models[self._session]
        inputs = []
        for number in self._used:
            hints = {
                name: replace(session.inputs.get(name, Input()), shape=list(value.shape))
                for name, value in zip(model.inputs, self._real[number], strict=True)
                if isinstance(value, np.ndarray)
            }
            shaped = with_session(variant, self._session, replace(session, dims={}, inputs=session.inputs | hints))
            try:
                inputs.append(InputMaker(shaped, self._session, model).make(Recipe(number)))
            except BadInput:
                return []
        return inputs

    def _prepare(self, variant: Variant, inputs: Sequence[list[Value]] | None) -> Subject | None:
        """Without inputs, set-up chooses them. None if the model will not take them."""
        stored = {name: samples_of(self._subject, name) for name in self._subject.models if name != self._session}
        try:
            preparer = Preparer(self._reproducer.runner, lambda note: None)
            return preparer.prepare(variant, {**stored, self._session: list(inputs or [])})
        except OrtStressError:
            return None

    def _takes_one(self, step: Step) -> bool:
        return takes_input_of(step, self._subject.variant, self._session)

    def _renumbered(self, count: int) -> Trial:
        def renumbered(step: Step) -> Step:
            if not self._takes_one(step):
                return step
            return dataclasses.replace(step, input=self._used.index(step.input) % count)

        threads = [dataclasses.replace(each, steps=tuple(map(renumbered, each.steps))) for each in self._trial.threads]
        return dataclasses.replace(self._trial, threads=tuple(threads))
