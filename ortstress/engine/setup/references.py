"""Tries inputs on a model, and keeps the answers as references.

Each comes from the first run of a new session in a new process, on one thread: nothing that an
earlier request left behind, in the session or in a static, can be in it.
"""

import dataclasses
import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortstress.engine.setup.asking import Asker, Observation
from ortstress.engine.watchdog import FIRST_RUN, HangLimits
from ortstress.model.plan import SessionPlan
from ortstress.model.serial import SerialRequest
from ortstress.model.tensors import Value, digest_of, save_arrays
from ortstress.scenario.inputs.conversion import type_name
from ortstress.scenario.model_info import ModelInfo
from ortstress.workers.reference import Answer, read_answer

# Added to the patience with a first run.
_CPU_SECONDS_PER_MIB = 2.0


class ModelRefused(Exception):
    """ORT will not create the session."""


@dataclass(frozen=True)
class Attempt:
    """One input set, and what a first run made of it."""

    # Equal for equal values.
    digest: str
    # As in "'ids' int64[1, 8], 'mask' int64[1, 8]".
    shapes: str
    # A serial plan that has this as its only input.
    plan: SessionPlan
    observation: Observation

    @property
    def is_accepted(self) -> bool:
        return not self.observation.has_failed

    @property
    def has_died(self) -> bool:
        return self.observation.ending is not None

    @property
    def seconds(self) -> float:
        return max((run.seconds for run in self.observation.runs), default=0.0)

    def answer(self) -> Answer:
        return read_answer(Path(self.plan.folder) / "reference-0.npz")


class ReferenceMaker:
    """For one model under one set of options. Nothing is tried twice."""

    def __init__(self, asker: Asker, plan: SessionPlan, model: ModelInfo) -> None:
        self.asker = asker
        self.plan = plan
        self.model = model
        self._attempts: dict[str, Attempt] = {}

    @property
    def hang_limits(self) -> HangLimits:
        cpu_seconds = FIRST_RUN.cpu_seconds + _CPU_SECONDS_PER_MIB * self.model.size / (1 << 20)
        return HangLimits(FIRST_RUN.asleep_seconds, cpu_seconds)

    def plan_for(self, values: list[Value]) -> SessionPlan:
        """Stores the values, as the only input of a serial plan."""
        folder = self.asker.folder / digest_of(values)
        if not folder.exists():
            folder.mkdir()
            save_arrays(folder / "inputs-0.npz", values)
        return dataclasses.replace(self.plan, folder=str(folder), input_count=1)

    def discard(self, plan: SessionPlan) -> None:
        """Frees the space of values that were stored, unless they were attempted."""
        if os.path.basename(plan.folder) not in self._attempts:
            shutil.rmtree(plan.folder)

    def attempt(self, values: list[Value]) -> Attempt:
        digest = digest_of(values)
        if digest not in self._attempts:
            plan = self.plan_for(values)
            observation = self.asker.ask(plan, SerialRequest((0,), "reference-0.npz"), self.hang_limits, fresh=True)
            if observation.answer.refusal:
                raise ModelRefused(observation.answer.refusal)
            named = zip(plan.input_types.items(), values, strict=True)
            shapes = ", ".join(f"'{name}' {_describe(value, kind)}" for (name, kind), value in named)
            self._attempts[digest] = Attempt(digest, shapes or "no inputs", plan, observation)
        return self._attempts[digest]

    def gather(self, attempts: Sequence[Attempt]) -> SessionPlan:
        """A serial plan with all these inputs, and their references."""
        digest = hashlib.sha256("".join(attempt.digest for attempt in attempts).encode())
        folder = self.asker.folder / f"inputs-{digest.hexdigest()[:16]}"
        if not folder.exists():
            folder.mkdir()
            for number, attempt in enumerate(attempts):
                os.link(f"{attempt.plan.folder}/inputs-0.npz", folder / f"inputs-{number}.npz")
                if attempt.is_accepted:
                    os.link(f"{attempt.plan.folder}/reference-0.npz", folder / f"reference-{number}.npz")
        return dataclasses.replace(self.plan, folder=str(folder), input_count=len(attempts))


def _describe(value: Value, kind: int) -> str:
    if value is None:
        return "empty"
    if isinstance(value, list | dict):
        return f"{'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return f"{type_name(kind)}{list(value.shape)}"
