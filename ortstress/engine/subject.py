"""A variant made ready to test: its plan, its program, and what serial runs showed."""

import bisect
import dataclasses
import functools
import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ortstress.checks.evidence import Expectation
from ortstress.model.code import Inventory
from ortstress.model.coverage import Setup
from ortstress.model.plan import LARGE_MODEL_BYTES, SERIAL_OPTIONS, Build, Plan
from ortstress.model.tensors import Array, read_arrays
from ortstress.model.trial import Step, Thread, Trial
from ortstress.scenario.model_info import ModelInfo
from ortstress.scenario.variant import Variant


@dataclass(frozen=True, eq=False)
class Subject:
    variant: Variant
    plan: Plan
    build: Build
    threads: tuple[Thread, ...]
    # By the scenario's session names. Lanes have names of their own in the plan.
    models: Mapping[str, ModelInfo]
    input_folders: Mapping[str, str]
    expectations: Mapping[str, Expectation]
    creation_seconds: float
    only_sessions: tuple[str, ...] = ()
    setup: Setup = dataclasses.field(default_factory=Setup)
    # What serial runs showed of the user's code, if there is any.
    inventory: Inventory | None = None

    @property
    def is_concurrent(self) -> bool:
        return sum(any(not step.action.is_idle for step in thread.steps) for thread in self.threads) > 1

    @property
    def dies_serially(self) -> bool:
        return self.inventory is not None and bool(self.inventory.died_of)

    @property
    def makes_runs(self) -> bool:
        return any(step.action.runs for thread in self.threads for step in thread.steps)

    @functools.cached_property
    def has_lanes(self) -> bool:
        return any(session.graph for session in self.plan.sessions.values())

    @functools.cached_property
    def is_large(self) -> bool:
        in_code = self.inventory is not None and self.inventory.model_bytes > LARGE_MODEL_BYTES
        return in_code or any(session.large for session in self.plan.sessions.values())

    @property
    def has_native_code(self) -> bool:
        """Of the kind that is controlled: ORT, a library of the user's, or one that calls ORT."""
        found = self.inventory
        return found is None or bool(self.plan.sessions or found.model_bytes or found.libraries or found.ort_users)

    @functools.cached_property
    def allows_template(self) -> bool:
        stays_in_process = not any(provider.leaves_process for provider in self.plan.providers)
        return stays_in_process and self.plan.code is None and self.build.control == "instructions"

    @functools.cached_property
    def suits_template(self) -> bool:
        """Whether a controlled trial is better forked, so that the threads of ORT and its provider are controlled."""
        return self.allows_template and (self.plan.uses_pool or self.plan.controls_a_provider)

    @functools.cached_property
    def names_its_traces(self) -> bool:
        return any("profile_file_prefix" in session.options for session in self.plan.sessions.values()) or any(
            step.action.chosen_prefix is not None for thread in self.threads for step in thread.steps
        )

    def input_count(self, step: Step) -> int:
        """How many inputs the step can choose from."""
        if step.action.takes_input and step.action.uses_session:
            return self.plan.sessions[step.session].input_count
        return step.action.own_inputs

    def program(self, rng: random.Random | None = None) -> Trial:
        """Without `rng`, neighbouring calls take neighbouring inputs."""
        threads = []
        for offset, thread in enumerate(self.threads):
            steps = list(thread.steps)
            # By session: the input of the thread's last run.
            last: dict[str, int] = {}
            for number, step in enumerate(steps):
                if step.action.takes_input:
                    count = self.input_count(step)
                    chosen = rng.randrange(count) if rng else (offset + number) % count
                    if step.action.runs and self.plan.sessions[step.session].streams.continuing:
                        chosen = last[step.session] = self._in_stream(step, last.get(step.session), offset, rng)
                    steps[number] = dataclasses.replace(step, input=chosen)
            threads.append(Thread(thread.name, tuple(steps)))
        sessions = self.only_sessions or tuple(self.plan.sessions)
        is_dear = any(session.is_expensive for session in self.plan.sessions.values())
        return Trial(sessions, tuple(threads), reuse_sessions=is_dear, from_template=self.suits_template)

    def _in_stream(self, step: Step, last: int | None, offset: int, rng: random.Random | None) -> int:
        """The next run of the thread's stream, or else the first of another."""
        session = self.plan.sessions[step.session]
        if last is not None and last + 1 in session.streams.continuing:
            return last + 1
        starts = sorted(set(range(session.input_count)).difference(session.streams.continuing))
        if rng is not None:
            return rng.choice(starts)
        return starts[(offset if last is None else bisect.bisect(starts, last)) % len(starts)]

    @functools.cached_property
    def without_profiling(self) -> "Subject":
        return self._with_options({"enable_profiling": False}, self.plan)

    @functools.cached_property
    def without_pools(self) -> "Subject":
        process = dataclasses.replace(self.plan.process, global_pool=None)
        return self._with_options(SERIAL_OPTIONS, dataclasses.replace(self.plan, process=process))

    def _with_options(self, options: Mapping[str, object], plan: Plan) -> "Subject":
        sessions = {name: dataclasses.replace(s, options={**s.options, **options}) for name, s in plan.sessions.items()}
        return dataclasses.replace(self, plan=dataclasses.replace(plan, sessions=sessions))

    def uses_profiler(self, trial: Trial) -> bool:
        return any(self.plan.sessions[name].profiles_from_start for name in trial.sessions) or any(
            step.action.profiles or step.action.writes_own_trace for step in trial.steps
        )


def samples_of(subject: Subject, session: str) -> list[list[Array]]:
    folder = Path(subject.input_folders[session])
    return [read_arrays(folder / f"inputs-{n}.npz") for n in range(len(list(folder.glob("inputs-*.npz"))))]
