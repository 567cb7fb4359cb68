"""repro.py: a case's program as a plain script, for a reader who has only onnxruntime and numpy."""

import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.cases.templating import render
from ortstress.checks.causes import essence
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.model.memory import NEW_SHAPES
from ortstress.model.plan import Build, SessionPlan
from ortstress.model.providers import WEBGPU
from ortstress.model.steps import Seconds, Sleep
from ortstress.model.tensors import NUMPY_TYPES, STRING, read_arrays
from ortstress.model.trial import Step, Trial
from ortstress.profiling.qnn import PATH_KEY
from ortstress.workers import comparison
from ortstress.workers.steps import code_of

# Plain threads need several callers to meet a window that a schedule hits with one.
_CALLER_COPIES = 3
# The longest that other threads wait after the callers begin, so that they land all over even the quickest run.
_LEAST_STAGGER_SECONDS = 0.0006
# A step as the script has it: kind, session, which input, settings.
_PlainStep = tuple[str, str, int, dict[str, Any]]


def why_no_repro(finding: Finding, outcome: Outcome, private: bool, lacks_inputs: bool) -> str:
    plan = outcome.subject.plan
    kinds = {step.kind for step in outcome.trial.steps}
    types = [kind for s in plan.sessions.values() for kind in (*s.input_types.values(), *s.output_types.values())]
    own_profiles = outcome.history.provider_profiles
    reasons = [
        (any(step.action.calls_code for step in outcome.trial.steps), "the case holds your code itself"),
        (private, "the model is left out"),
        (lacks_inputs, "the real requests are left out"),
        (
            finding.kind in ("protocol", "lock_order", "threshold"),
            "a plain script cannot observe this kind of finding",
        ),
        (
            finding.kind.startswith("trace_") and any(each.torn or each.problem for each in own_profiles),
            "a plain script does not read the provider's own profile",
        ),
        (outcome.subject.has_lanes, "graph lanes need ortstress's device code"),
        (any(session.provider == WEBGPU for session in plan.sessions.values()), "WebGPU needs a plugin"),
        (
            any(kind not in (*NUMPY_TYPES, STRING) for kind in types)
            or not all(map(_has_only_tensors, plan.sessions.values())),
            "the model has values that numpy cannot hold",
        ),
        (plan.process.api == "c" and STRING in types, "strings in the C API need ortstress's driver"),
        (
            any(plan.process.api not in code_of(kind).REPRO for kind in kinds),
            "these steps need ortstress's driver",
        ),
    ]
    return next((f"there is no repro.py, because {reason}" for applies, reason in reasons if applies), "")


def _has_only_tensors(session: SessionPlan) -> bool:
    return all(isinstance(value, np.ndarray) for value in read_arrays(Path(session.folder) / "inputs-0.npz"))


def render_repro(finding: Finding, outcome: Outcome, scenario: dict[str, Any]) -> str:
    """`scenario` is the case's, with its paths."""
    trial, plan = outcome.trial, outcome.subject.plan
    used = {name: session for name, session in plan.sessions.items() if name in trial.sessions}
    stored = {name: scenario["sessions"][name] for name in used}
    for name in trial.twins:
        used[_second(name)], stored[_second(name)] = used[name], stored[name]
    actions = [step.action for step in trial.steps]
    plain_runs = sorted({step.kind for step in trial.steps if step.action.runs and not step.action.is_async})
    threads = [[each for step in thread.steps for each in _plain(step)] for thread in trial.threads if thread.steps]
    is_race = len(threads) > 1 and (finding.needs is None or "overlap" in finding.needs + finding.undetermined)
    callers = [steps for steps in threads if all(step[0] in plain_runs for step in steps)]
    more_callers = []
    if is_race and trial.schedule:
        more_callers = (callers * _CALLER_COPIES)[: max(0, _CALLER_COPIES - len(callers))]
    kinds = {step[0] for steps in threads for step in steps}
    varies_shapes = bool(trial.leak_seconds) and trial.look.varies == NEW_SHAPES
    return render(
        "repro.py.j2",
        finding=finding,
        message=essence(finding.message)[:200],
        version=outcome.subject.build.version,
        process=plan.process,
        library=scenario.get("library"),
        sessions={name: _described(session, stored[name]) for name, session in used.items()},
        threads=threads + more_callers,
        original=len(threads),
        code={kind: code_of(kind).REPRO[plan.process.api].strip() for kind in sorted(kinds)},
        plain_runs=plain_runs,
        has_async=any(action.is_async for action in actions),
        needs_options=any(action.run_config or action.touches_other_runs for action in actions),
        needs_provider=not all(session.traits.is_orts_own for session in used.values()),
        needs_gpu=any(session.traits.leaves_process for session in used.values()),
        requirement=_requirement(used.values(), outcome.subject.build),
        has_plugin=any(session.traits.package or session.traits.library for session in used.values()),
        is_race=is_race,
        shares_inputs=trial.shares_inputs,
        profiles=outcome.subject.uses_profiler(trial),
        guarded=_guarded_kinds(trial, used),
        tolerances={name: _tolerances(session) for name, session in used.items()},
        comparison=[inspect.getsource(each) for each in (comparison.difference_in_values, comparison.is_close)],
        ranges={name: [vars(each) for each in session.ranges] for name, session in used.items() if varies_shapes},
        hang_seconds=round(5 + 50 * (plan.run_seconds + outcome.subject.creation_seconds) + len(trial.steps) / 100),
        stagger=max(_LEAST_STAGGER_SECONDS, round(plan.run_seconds, 4)),
    )


def _requirement(sessions: Iterable[SessionPlan], build: Build) -> str:
    """What to install, up to the version. ORT's wheel for a provider that it has built in is named after that."""
    providers = {session.traits for session in sessions}
    if any(provider.leaves_process for provider in providers):
        return "onnxruntime-gpu[cuda,cudnn]"
    wheels = [f"onnxruntime-{each.extra}" for each in providers if each.extra and each.name in build.providers]
    plugins = sorted(each.package.replace("_", "-") for each in providers if each.name not in build.providers)
    return " ".join([*filter(None, plugins), min(wheels, default="onnxruntime")])


def _described(session: SessionPlan, stored: dict[str, Any]) -> dict[str, Any]:
    provider = session.traits
    is_plugin = provider.package or provider.library
    own_profile = {PATH_KEY: "provider_profile.csv"} if session.provider_profiles else {}
    return {
        "folder": os.path.dirname(stored["model"]),
        "model": stored["model"],
        "inputs": list(session.input_types),
        "provider": (provider.label, provider.with_defaults(session.provider_options) | own_profile),
        **({"plugin": stored["provider"] if provider.library else provider.package} if is_plugin else {}),
        **({"dims": session.fixed_dims} if session.fixed_dims else {}),
        "options": session.options,
        "config": session.config,
        "custom_ops": stored.get("custom_ops", []),
        "guard": session.guard,
    }


def _guarded_kinds(trial: Trial, sessions: dict[str, SessionPlan]) -> list[str]:
    """The kinds of step that change the profiler, if any of them does so behind a guard."""
    changes = [step for step in trial.steps if step.action.profiles]
    if all(sessions[step.session].guard == "none" for step in changes):
        return []
    return sorted({step.kind for step in changes})


def _tolerances(session: SessionPlan) -> list[tuple[float | None, float | None] | None]:
    """By output: rtol and atol, or None if its values are not compared."""
    skipped = {*session.uncompared, *session.unchecked}
    return [
        None if name in skipped else (comparison.relative_tolerance(session, NUMPY_TYPES.get(kind, "")), session.atol)
        for name, kind in session.output_types.items()
    ]


def _second(name: str) -> str:
    return f"{name}, a second time"


def _plain(step: Step) -> list[_PlainStep]:
    settings = step.settings | ({"config": step.action.run_config} if step.action.run_config else {})
    plain = [(step.kind, _second(step.session) if step.on_twin else step.session, step.input, settings)]
    if step.pause_us:
        return _plain(Step.of(Sleep(Seconds(step.pause_us / 1e6)), step.session)) + plain
    return plain
