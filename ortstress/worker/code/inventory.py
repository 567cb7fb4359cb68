"""Tries the code on its own, before any stress: to catch mistakes, and to learn what it loads and how long it takes."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent
from types import CodeType

from ortstress.data.code import EVERYTHING, NOTHING, OWN_MODULES, CodePlan, Inventory, every_call
from ortstress.errors import BadInput
from ortstress.scheduler.python_sites import PLACES, functions_in, sites_of
from ortstress.worker.code.judging import gaps_of
from ortstress.worker.code.loader import Loader, compiled
from ortstress.worker.code.oracle import Oracle
from ortstress.worker.code.serial import Conditions, Request, SerialRun
from ortstress.worker.code.uncontrolled import uncontrolled
from ortstress.worker.code.uses import is_users_file, noting_uses
from ortstress.worker.code.values import ROOT, Opaque, Result

# Raised by every call of a function, these are slips, where another may be what the function is there for.
_SLIPS = ("NameError", "AttributeError", "TypeError", "ImportError", "ModuleNotFoundError", "UnboundLocalError")
# A package that takes longer to import again is imported once.
_MAX_REIMPORT_SECONDS = 0.25
# For the second run, so that times and thread ids show as gaps at once. Rarer variation is learnt when it matters.
_OTHERWISE = Conditions(stride=2e-3, spare_threads=1)
# Every library calls these, and the core calls them itself.
_RUNTIMES = ("libc.", "libc-", "libm.", "libdl.", "libpthread", "libstdc++", "libgcc", "libpython", "libonnxruntime")


def every_request(plan: CodePlan) -> list[Request]:
    return [Request.of(index, step) for index, step in every_call(plan.program)]


def take_inventory(loader: Loader, oracle: Oracle) -> Inventory:
    requests, began = every_request(loader.plan), time.monotonic()
    with noting_uses(loader) as uses:
        first = oracle.run(requests, Conditions())
        inventory = Inventory(first_import_seconds=time.monotonic() - began)
        order = oracle.complete_order(requests).order or requests
        run = _run_again(loader, oracle, order, first)
    if run is None:
        return Inventory(needs_fewer_reimports=True)
    inventory.first_import_seconds = max(0.0, inventory.first_import_seconds - run.setup_seconds)
    inventory.setup_seconds, inventory.call_seconds = run.setup_seconds, run.slowest_call_seconds
    results = defaultdict(list)
    for request, result in zip(order, run.results, strict=False):
        results[request.function].append(result)
    _refuse_slips(loader.plan, results, run)
    if loader.missing:
        advice = "Give the name that you import, and test an interpreter that has it."
        raise BadInput(f"control: {sys.executable} has no module '{loader.missing[0]}'. {advice}")
    inventory.gaps = [
        ("outputs_not_compared", gap) for gap in [*gaps_of(oracle), *_blind_spots(loader.plan, results, run)]
    ]
    if loader.plan.reimports < EVERYTHING:
        what = "The packages in `control`" if loader.plan.reimports == OWN_MODULES else "Your modules"
        gap = f"{what} do not bear being imported for each trial, so their globals keep their values."
        inventory.gaps.append(("globals_not_reset", f"{gap} Reset those in `setup`, to race their first use."))
    for package in sorted(uses.uncontrolled_creators):
        gap = f"{package} creates a session, but its own lines are never preempted. Add it to `control`."
        inventory.gaps.append(("package_not_controlled", gap))
    inventory.gaps += uncontrolled(loader, run.has_unscheduled_threads or uses.has_bare_threads, uses.has_event_loop)
    inventory.has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    inventory.pending_timeouts, inventory.reads_clock = run.pending_timeouts, run.reads_clock
    inventory.has_pool = uses.has_pool
    inventory.sources = sorted(loader.sources)
    inventory.models = _existing(uses.models)
    inventory.libraries = _libraries(loader, uses.libraries)
    read = _existing([*uses.files_read, *uses.models, *_named_in(inventory.sources), *inventory.libraries])
    inventory.data_files = [path for path in read if is_users_file(loader, path)]
    inventory.site_names = _site_names(loader)
    return inventory


def _run_again(loader: Loader, oracle: Oracle, order: Sequence[Request], first: SerialRun) -> SerialRun | None:
    """None if the code does not bear being imported again, as when it registers a name with a library."""
    if loader.plan.reimports == NOTHING:
        return oracle.run(order, _OTHERWISE)
    try:
        run = oracle.run(order, _OTHERWISE)
    except BadInput:
        return None
    has_packages = loader.plan.reimports == EVERYTHING and loader.has_installed_packages
    if has_packages and (loader.import_seconds > _MAX_REIMPORT_SECONDS or not _raised(run) <= _raised(first)):
        return None
    return run


def _raised(run: SerialRun) -> set[str]:
    return {result.raised for result in run.results if result.raised}


def _refuse_slips(plan: CodePlan, results: dict[str, list[Result]], run: SerialRun) -> None:
    is_hopeless = all(result.raised for own in results.values() for result in own)
    for function, own in results.items():
        is_slip = all(result.raised in _SLIPS for result in own)
        failed = next((each for each in own if is_hopeless or is_slip or each.raised == "NameError"), None)
        if failed is not None:
            raise BadInput(
                f"call: {function} fails on one thread, before any stress:\n{indent(failed.traceback, '  ')}"
            )
    failed = run.ending.failed_check if run.ending else None
    if failed is not None and failed.raised in _SLIPS:
        raise BadInput(f"check: {plan.check} fails before any stress:\n{indent(failed.traceback, '  ')}")
    for _, failed in run.thread_errors:
        if failed.raised in _SLIPS:
            raise BadInput(f"call: a thread that the code starts fails:\n{indent(failed.traceback, '  ')}")


def _blind_spots(plan: CodePlan, results: dict[str, list[Result]], run: SerialRun) -> Iterator[str]:
    if plan.check is None and all(each.parts.get(ROOT) is None for own in results.values() for each in own):
        yield "The functions return nothing, so only exceptions and hangs count. Return answers, or add a `check`."
    for function, own in results.items():
        if all(result.raised for result in own):
            yield f"{function} always raises {own[0].error}. If it should not, mend it: its answers are not tested."
        opaque = {path: part for result in own for path, part in result.parts.items() if isinstance(part, Opaque)}
        for path, part in list(opaque.items())[:1]:
            yield f"{function}: {path} is {part}, whose contents cannot be compared. Return arrays or plain values."
    for guest, failed in run.thread_errors:
        yield f"{guest.name}, which the code starts, dies of {failed.error} in serial runs too. Mend it."


def _existing(paths: Sequence[str]) -> list[str]:
    return sorted({os.path.abspath(path) for path in set(paths) if os.path.isfile(path)})


def _named_in(sources: Sequence[str]) -> list[str]:
    """Native code opens files unseen, such as a tokenizer's vocabulary. Their names usually stand in the source."""
    return [
        os.path.join(folder, text)
        for source in sources
        for text in set(_texts_in(compiled(source)))
        for folder in (".", os.path.dirname(source))
    ]


def _texts_in(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType):
        yield from _texts_in(constant.co_consts)
    elif isinstance(constant, tuple | frozenset):
        for each in constant:
            yield from _texts_in(each)


def _libraries(loader: Loader, loaded: Sequence[str]) -> list[str]:
    """Those in the controlled folders, and those that controlled code loaded by name."""
    maps = Path("/proc/self/maps")
    lines = maps.read_text(errors="surrogateescape").splitlines() if maps.exists() else []
    mapped = {fields[5] for line in lines if len(fields := line.split(maxsplit=5)) == 6 and "x" in fields[1]}
    names = tuple(os.path.basename(os.path.realpath(name)) for name in loaded)
    wanted = [path for path in mapped if loader.owns_library(path) or os.path.basename(path).startswith(names)]
    # One of custom operators has been unloaded with its last session.
    wanted += [name for name in loaded if os.sep in name]
    return [
        path
        for path in _existing([os.path.realpath(each) for each in wanted])
        if not os.path.basename(path).startswith(_RUNTIMES)
    ]


def _site_names(loader: Loader) -> list[str]:
    for source in loader.sources:
        for function in functions_in(compiled(source)):
            sites_of(function, loader.label_of(source) or source)
    return [name for name, _, _ in PLACES.values()]
