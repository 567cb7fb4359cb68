"""Tries the code on its own, before any stress: to catch mistakes, and to learn what it loads and how long it takes."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from textwrap import indent
from types import CodeType

from ortstress.adapters import loops
from ortstress.errors import BadInput
from ortstress.model.code import CodePlan, FoundPackages, Inventory, every_call
from ortstress.scheduler.libraries import control_when_loaded, libraries_at_start, numbered_by_build_id, users_of_c_api
from ortstress.scheduler.python_sites import PLACES, compiled, functions_in, sites_of
from ortstress.targets.accesses.packages import NEVER_CONTROLLED
from ortstress.targets.judging.observations import Conditions, Request, Seen
from ortstress.targets.judging.oracle import Oracle
from ortstress.targets.judging.values import ROOT, Opaque, Result
from ortstress.targets.judging.wording import gaps_of, thread_failure
from ortstress.targets.loading.loader import Loader
from ortstress.targets.loading.uses import Uses, is_users_file

# Raised by every call of a function, these are slips, where another may be what the function is there for.
_SLIPS = ("NameError", "AttributeError", "TypeError", "ImportError", "ModuleNotFoundError", "UnboundLocalError")
# For the second run, so that times and thread ids show as gaps at once. Rarer variation is learnt when it matters.
OTHERWISE = Conditions(stride=2e-3, spare_blocks=1, seed=1)
# Every library calls these, and the core calls them itself.
_RUNTIMES = ("libc.", "libc-", "libm.", "libdl.", "libpthread", "libstdc++", "libgcc", "libpython", "libonnxruntime")
_UVLOOP = ("uvloop_replaced", "Your code asks for uvloop, which cannot be scheduled. It ran on asyncio's own loop.")
_MISTAKEN_REQUESTS = (400, 401, 403, 404, 405, 415, 422, 500)


def every_request(plan: CodePlan, times: int = 1) -> list[Request]:
    made = Counter[int]()
    requests = []
    for index, step in every_call(plan.program) * times:
        requests.append(Request.of(index, made[index], step))
        made[index] += 1
    return requests


def describe_uses(loader: Loader, uses: Uses, mapped: Sequence[str]) -> Inventory:
    """In the process that has run the code, and has those libraries mapped."""
    inventory = Inventory(sorted(loader.sources), _existing(uses.models), has_pool=uses.has_pool)
    inventory.model_bytes, inventory.starts_programs = uses.model_bytes, uses.starts_programs
    inventory.libraries = _libraries(loader, mapped, uses.libraries)
    new_libraries = [path for path in mapped if path not in libraries_at_start()]
    inventory.ort_users = [path for path in users_of_c_api(new_libraries) if path not in inventory.libraries]
    control_when_loaded(inventory.ort_users)  # only to learn their numbers
    inventory.loaded = numbered_by_build_id()
    # By the name under which it was loaded, a copy of ORT beside the code is a file that a replay needs.
    native = [*inventory.libraries, *(path for path in inventory.loaded.values() if loader.is_own(path))]
    read = _existing([*uses.files_read, *uses.models, *_named_in(inventory.sources), *native])
    inventory.data_files = [path for path in read if is_users_file(loader, path)]
    inventory.has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    inventory.missing_packages = loader.missing
    inventory.found_packages = FoundPackages(whole=tuple(sorted(uses.session_holders - NEVER_CONTROLLED)))
    if loops.uvloop_uses:
        inventory.gaps.append(_UVLOOP)
    return inventory


def take_inventory(loader: Loader, oracle: Oracle, uses: Sequence[Inventory], run: Seen) -> Inventory:
    """From what each dry run has used, and what the last one did."""
    inventory = uses[-1]
    for name in ("sources", "models", "data_files", "libraries", "ort_users", "gaps"):
        setattr(inventory, name, sorted({each for one in uses for each in getattr(one, name)}))
    inventory.loaded = {number: path for one in uses for number, path in one.loaded.items()}
    # A case numbers the libraries, and those that it was stored with keep their numbers.
    inventory.libraries.sort(key=loader.has_found_library)
    # A temporary one has gone with its process.
    inventory.models, inventory.data_files = _existing(inventory.models), _existing(inventory.data_files)
    results = defaultdict(list)
    for call, result in zip(run.calls, run.results, strict=True):
        results[call.request.function].append(result)
    _refuse_slips(loader.plan, results, run)
    if inventory.missing_packages:
        advice = "Give the name that you import, and test an interpreter that has it."
        raise BadInput(f"control: {sys.executable} has no module '{inventory.missing_packages[0]}'. {advice}")
    unjudged = [*gaps_of(oracle), *_blind_spots(loader.plan, results, run)]
    inventory.gaps[:0] = [("outputs_not_compared", gap) for gap in unjudged]
    inventory.setup_seconds, inventory.call_seconds = run.setup_seconds, run.slowest_call_seconds
    inventory.waited_seconds = run.seconds
    inventory.pending_timeouts = run.ending.pending_timeouts if run.ending else 0
    inventory.reads_clock, inventory.draws_random = run.reads_clock, run.draws_random
    if run.has_started_threads:
        inventory.functions_with_deadlines = [name for name, own in results.items() if any(r.has_deadline for r in own)]
    inventory.site_names = _site_names(loader, inventory.sources)
    return inventory


def _refuse_slips(plan: CodePlan, results: dict[str, list[Result]], run: Seen) -> None:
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
    for failed in (error.result for error in run.thread_errors if error.place == "thread"):
        if failed.raised in _SLIPS:
            raise BadInput(f"call: a thread that the code starts fails:\n{indent(failed.traceback, '  ')}")


def _blind_spots(plan: CodePlan, results: dict[str, list[Result]], run: Seen) -> Iterator[str]:
    if plan.check is None and all(each.parts.get(ROOT) is None for own in results.values() for each in own):
        yield "The functions return nothing, so only exceptions and hangs count. Return answers, or add a `check`."
    for function, own in results.items():
        if all(result.raised for result in own):
            yield f"{function} always raises {own[0].error}. If it should not, mend it: its answers are not tested."
        if plan.app and all(result.parts.get("result['status']") in _MISTAKEN_REQUESTS for result in own):
            yield f"{function} always {own[0]}. If it should not, mend the request: its answers are not tested."
        opaque = {path: part for result in own for path, part in result.parts.items() if isinstance(part, Opaque)}
        for path, part in list(opaque.items())[:1]:
            yield f"{function}: {path} is {part}, whose contents cannot be compared. Return arrays or plain values."
    for error in run.thread_errors:
        yield f"In serial runs too, {thread_failure(error).message}. Mend it."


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


def _libraries(loader: Loader, mapped: Sequence[str], loaded: Sequence[str]) -> list[str]:
    """Those in the controlled folders, and those that controlled code loaded by name."""
    names = tuple(os.path.basename(os.path.realpath(name)) for name in loaded)
    wanted = [path for path in mapped if loader.owns_library(path) or os.path.basename(path).startswith(names)]
    # One of custom operators has been unloaded with its last session.
    wanted += [name for name in loaded if os.sep in name]
    return [
        path
        for path in _existing([os.path.realpath(each) for each in wanted])
        if not os.path.basename(path).startswith(_RUNTIMES)
    ]


def _site_names(loader: Loader, sources: Sequence[str]) -> list[str]:
    for source in sources:
        for function in functions_in(compiled(source)):
            sites_of(function, loader.label_of(source) or source)
    return [name for name, _, _ in PLACES.values()]
