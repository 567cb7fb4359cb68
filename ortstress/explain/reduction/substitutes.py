"""Prepares a failing subject anew, with another model in the place of its own."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
from msgspec.structs import replace

from ortstress.engine.outcome import Outcome
from ortstress.engine.prepare import Preparer
from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject, samples_of
from ortstress.errors import OrtStressError
from ortstress.model.tensors import Array
from ortstress.model.trial import Trial
from ortstress.search.hunt import Reproducer, narrowed_to
from ortstress.workers.reference import References

Samples = Sequence[Sequence[Array]]
# For one substitute. Its places may differ from the original's, so the schedule is searched for again.
_SEARCH_TRIALS = 80
_SEARCH_SECONDS = 2.0


def failure_on(reproducer: Reproducer, subject: Subject, trial: Trial, tries: int) -> Outcome | None:
    """The failure of a trial that was found on another subject."""
    found = reproducer.repeat(subject, trial, tries, _SEARCH_SECONDS, hits=1).outcome
    if found is None and trial.schedule and trial.schedule.preemptions:
        found = reproducer.search(
            [narrowed_to(subject, trial)], "explore", _SEARCH_SECONDS, trials=_SEARCH_TRIALS
        ).outcome
    return found


class Substitutes:
    def __init__(self, runner: Runner, subject: Subject, session: str) -> None:
        self._runner = runner
        self._subject = subject
        self.session = session
        # A race between two sessions of one model needs the same cut in both.
        self.sessions = [name for name, model in subject.models.items() if model.path == subject.models[session].path]

    def prepare_typed(self, model: onnx.ModelProto, samples: Samples, scenario_name: str) -> Subject | None:
        """Also gives the model the output types that only ORT can infer, such as a custom operator's."""
        subject = self.prepare(model, samples, scenario_name)
        if subject is None or all(subject.models[self.session].output_types.values()):
            return subject
        answer = References(subject.plan.sessions[self.session]).expected[0]
        for output, tensors in zip(model.graph.output, answer, strict=False):
            if len(tensors) == 1:
                output.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(tensors[0].dtype)
        # One tensor may also have been a sequence of one, and then ORT refuses the type.
        return self.prepare(model, samples, scenario_name) or subject

    def prepare(self, model: onnx.ModelProto, samples: Samples, scenario_name: str = "") -> Subject | None:
        """None if ORT will not load or run that model."""
        path = Path(tempfile.mkdtemp(prefix="cut-", dir=self._runner.scratch)) / "model.onnx"
        onnx.save(model, path)
        variant, outputs = self._subject.variant, {output.name for output in model.graph.output}
        sessions, stored = dict(variant.scenario.sessions), {}
        for name, session in variant.scenario.sessions.items():
            if name in self.sessions:
                ignored = [output for output in session.ignore_outputs if output in outputs]
                sessions[name] = replace(
                    session, model=str(path), dims={}, inputs={}, samples=[], carry={}, ignore_outputs=ignored
                )
                # The trial picks inputs by number, so each session needs as many as it had.
                count = self._subject.plan.sessions[name].input_count
                stored[name] = [list(samples[number % len(samples)]) for number in range(count)]
            else:
                stored[name] = samples_of(self._subject, name)
        scenario = replace(variant.scenario, sessions=sessions, name=scenario_name or variant.scenario.name)
        try:
            preparer = Preparer(self._runner, lambda note: None)
            return preparer.prepare(dataclasses.replace(variant, scenario=scenario), stored)
        except OrtStressError:
            path.unlink()
            return None
