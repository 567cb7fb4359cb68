"""Set-up for a variant that has the user's code: its plan, and what serial runs show of it."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

from ortstress.engine.runner import Runner
from ortstress.engine.setup.faults import with_serial_death
from ortstress.engine.subject import Subject
from ortstress.errors import BadInput
from ortstress.model.code import CodePlan, Inventory
from ortstress.model.history import History
from ortstress.model.sites import python_site
from ortstress.model.trial import Thread, Trial
from ortstress.scenario.variant import Variant

_KEYS = {"file": "code.file", "module": "code.module", "setup": "code.setup", "check": "code.check"}
_KEYS |= {"app": "code.app", "control": "code.control", "call": "actors"}
_DIED_SERIALLY = (
    "fails_serially",
    "Your code crashed or hung while its calls were made one at a time, so nothing was raced. Mend that first.",
)


def with_code(runner: Runner, subject: Subject, tell: Callable[[str], None]) -> Subject:
    variant = subject.variant
    if variant.scenario.code is None:
        return subject
    plan = _plan_of(variant, subject.threads)
    inventory, history = _inventory_of(runner, subject, plan)
    plan = dataclasses.replace(
        plan,
        has_dry_runs=history.death is None,
        checks_before_sleeps=inventory.checks_before_sleeps,
        calls_can_repeat=inventory.calls_can_repeat,
        found_packages=inventory.found_packages,
    )
    if names := inventory.found_packages.names:
        tell(f"These packages hold state that the calls share, so they are preempted too: {', '.join(names)}.")
    if history.death is not None:
        subject = with_serial_death(subject, plan.program, history)
    for name in inventory.site_names:
        python_site(name)
    attached = [os.path.realpath(library) for library in subject.plan.process.custom_ops]
    libraries = tuple(library for library in inventory.libraries if library not in attached)
    ort_users = tuple(library for library in inventory.ort_users if library not in attached)
    if subject.build.control != "instructions":
        libraries = ort_users = ()
    gaps = tuple(message for _, message in inventory.gaps)
    subject = _using(subject, dataclasses.replace(plan, libraries=libraries, ort_users=ort_users, known_gaps=gaps))
    build = dataclasses.replace(subject.build, modules=(*subject.build.modules, *map(os.path.basename, libraries)))
    return dataclasses.replace(
        subject,
        plan=dataclasses.replace(subject.plan, run_seconds=max(subject.plan.run_seconds, inventory.call_seconds)),
        build=build,
        creation_seconds=max(subject.creation_seconds, inventory.setup_seconds),
        inventory=inventory,
    )


def _inventory_of(runner: Runner, subject: Subject, plan: CodePlan) -> tuple[Inventory, History]:
    try:
        history = runner.run(_using(subject, plan), Trial((), (Thread("set-up", ()),))).history
    except BadInput as error:
        key, _, problem = str(error).partition(": ")
        if key not in _KEYS:
            raise
        subject.variant.fail(_KEYS[key], problem)
    if history.code is None or history.code.inventory is None:
        kind = history.death.kind if history.death else ""
        return Inventory(sources=[plan.file] if plan.file else [], died_of=kind, gaps=[_DIED_SERIALLY]), history
    return history.code.inventory, history


def _using(subject: Subject, code: CodePlan) -> Subject:
    """Code that differs in any of these would find another's modules, or libraries, in a shared worker."""
    key = repr((None if code.file else code.module, code.roots, code.control, code.libraries, code.ort_users))
    process = dataclasses.replace(subject.plan.process, code=key)
    return dataclasses.replace(subject, plan=dataclasses.replace(subject.plan, process=process, code=code))


def _plan_of(variant: Variant, threads: tuple[Thread, ...]) -> CodePlan:
    code = variant.scenario.code
    assert code is not None
    file = None if code.file is None else variant.file("code.file", code.file).resolve()
    folder = _folder(variant, "code.folder", code.folder)
    roots = [*([file.parent] if file else []), folder, *(_folder(variant, "code.path", each) for each in code.path)]
    return CodePlan(
        module=file.stem if file else code.module or "",
        file=str(file) if file else None,
        folder=str(folder),
        roots=tuple(dict.fromkeys(map(str, roots))),
        program=tuple(Thread(t.name, tuple(step for step in t.steps if step.action.calls_code)) for t in threads),
        setup=code.setup,
        app=code.app,
        ignore=tuple(code.ignore),
        check=code.check,
        control=tuple(code.control),
        rtol=code.tolerance.rtol,
        atol=code.tolerance.atol,
    )


def _folder(variant: Variant, key: str, written: str) -> Path:
    path = (variant.folder / Path(written).expanduser()).resolve()
    if not path.is_dir():
        variant.fail(key, f"there is no folder {path}. A relative path starts from the scenario's folder.")
    return path
