"""Set-up: makes a variant ready to test."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ortstress.engine.code import with_code
from ortstress.engine.runner import Runner
from ortstress.engine.setup.faults import serial_fault
from ortstress.engine.setup.support import require_features
from ortstress.engine.subject import Subject
from ortstress.model.coverage import Setup
from ortstress.model.plan import (
    LOG_LEVELS,
    Build,
    Plan,
    ProcessPlan,
    SessionPlan,
)
from ortstress.model.sites import note_libraries
from ortstress.model.tensors import Value
from ortstress.scenario.program import expand_actors, lanes_of
from ortstress.scenario.variant import Variant

if TYPE_CHECKING:
    from ortstress.engine.setup.models import ModelSetups

StoredInputs = Mapping[str, list[list[Value]]]


class Preparer:
    def __init__(self, runner: Runner, tell: Callable[[str], None], starts_template: bool = False) -> None:
        """With `starts_template`, the first trial that is forked finds its zygote waiting."""
        self._runner = runner
        self._starts_template = starts_template
        self._tell = tell

    @functools.cached_property
    def _setups(self) -> "ModelSetups":
        from ortstress.engine.setup.models import ModelSetups  # a race of plain code does without onnx

        return ModelSetups(self._runner, self._tell)

    def prepare(self, variant: Variant, stored: StoredInputs | None = None) -> Subject:
        """With `stored`, a session gets exactly those inputs."""
        models = {name: self._setups.model(variant, name) for name in variant.scenario.sessions}
        inputs = stored or {}
        plans = {name: self._setups.plan(variant, name, model, inputs.get(name)) for name, model in models.items()}
        process = _process_plan(variant, plans)
        if self._starts_template:
            self._runner.start_early(process, is_template=True)
        build = self._runner.build_of(process, is_template=variant.scenario.has_only_code)
        require_features(variant, build)
        ready = {
            name: self._setups.make_ready(variant, process, plan, models[name], inputs.get(name))
            for name, plan in plans.items()
        }
        threads = expand_actors(variant)
        sessions, expectations, faults = {}, {}, []
        for name, each in ready.items():
            if each.plan.graph and (each.plan.graph.shared_session or each.plan.graph.racing_captures):
                self._tell(f"{name}: racing captures and a shared graph session are outside ORT's promises.")
            lanes = list(lanes_of(variant, name).values()) or [name]
            for lane in lanes:
                sessions[lane] = dataclasses.replace(each.plan, name=lane)
                expectations[lane] = each.expectation
            if each.fault is not None and (fault := serial_fault(each.fault, threads, lanes)):
                faults.append(fault)
        loaded = {number: path for each in ready.values() for number, path in each.libraries.items()}
        subject = Subject(
            variant=variant,
            plan=Plan(process, sessions, max((each.run_seconds for each in ready.values()), default=0.0)),
            build=_with_identity_of(build, loaded),
            threads=threads,
            models=models,
            input_folders={name: each.plan.folder for name, each in ready.items()},
            expectations=expectations,
            creation_seconds=max((each.creation_seconds for each in ready.values()), default=0.0),
            setup=Setup(tuple(each.record for each in ready.values()), tuple(faults)),
        )
        subject = with_code(self._runner, subject, self._tell)
        loaded |= subject.inventory.loaded if subject.inventory else {}
        return dataclasses.replace(subject, build=_with_libraries(subject.build, loaded))


def _process_plan(variant: Variant, plans: Mapping[str, SessionPlan]) -> ProcessPlan:
    scenario = variant.scenario
    pool = scenario.global_thread_pool
    return ProcessPlan(
        api=scenario.api,
        library=scenario.library and str(variant.file("library", scenario.library)),
        global_pool=(pool.intra, pool.inter) if pool else None,
        shared_allocator=scenario.shared_allocator,
        log_level=LOG_LEVELS.index(scenario.logging.level),
        log_callback=scenario.logging.callback,
        custom_ops=tuple(dict.fromkeys(library for plan in plans.values() for library in plan.custom_ops)),
    )


def _with_libraries(build: Build, libraries: Mapping[int, str]) -> Build:
    """With those that came under control as they were loaded."""
    if not libraries:
        return build
    note_libraries(libraries)
    names = sorted(set(map(os.path.basename, libraries.values())) - set(build.modules))
    return dataclasses.replace(build, modules=(*build.modules, *names))


def _with_identity_of(build: Build, libraries: Mapping[int, str]) -> Build:
    """A schedule's positions mean nothing in another build of a provider."""
    if not libraries:
        return build
    identity = hashlib.sha256(repr((build.identity, sorted(libraries))).encode()).hexdigest()[: len(build.identity)]
    return dataclasses.replace(build, identity=identity)
