"""`ortstress.race`: races a test's own functions. A worker imports the test's module too, so this imports little."""

import contextlib
import shutil
import site
import sys
import sysconfig
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ortstress.errors import BadInput, CannotRun

if TYPE_CHECKING:
    from ortstress.engine.results import Finding
    from ortstress.engine.warm import WarmWorker

State = TypeVar("State")


@dataclass
class Options:
    """Set by the pytest plugin, from its own."""

    ort: str | None = None
    python: str | None = None
    budget: str | None = None
    out: Path = Path("reports")
    fail_on_gaps: bool = False
    keep_reports: bool = False
    # Told of each report, as report.json has it, and of its folder if that is kept.
    on_report: Callable[[dict[str, Any], Path | None], None] = lambda report, folder: None

    @property
    def arguments(self) -> list[str]:
        chosen = {"ort": self.ort, "python": self.python, "budget": self.budget}
        return [f"--{name}={value}" for name, value in chosen.items() if value]


options = Options()


@dataclass(frozen=True)
class Passed:
    trials: int
    # What was not covered. Each is also a warning.
    gaps: tuple[str, ...]
    # Whether every schedule with up to `preemptions` was run.
    complete: bool
    # The folder of its report, if that was asked for.
    report: Path | None = None


def race(
    setup: Callable[[], State],
    *threads: Callable[[State], object] | Sequence[Callable[[State], object]],
    check: Callable[[State], object] | None = None,
    control: str | Sequence[str] = (),
    budget: str | None = None,
    trials: int | None = None,
    preemptions: int = 2,
    rtol: float | None = None,
    atol: float | None = None,
    ignore: str | Sequence[str] = (),
    fail_on_gaps: bool | None = None,
    keep_report: bool | None = None,
) -> Passed:
    """Runs each of `threads`, a function or a list of them, on a thread of its own, on one state from `setup()`.

    Raises AssertionError, with the interleaving, if a schedule gives results that no serial order gives, deadlocks,
    crashes, or fails `check(state)`. `control` names installed packages that may be preempted, as your own code is.
    `ignore` names keys and attributes of the results that are not compared. Coroutines run on one event loop.
    What a pass did not cover is a warning, or with `fail_on_gaps` an AssertionError. A pass leaves no files,
    unless `keep_report` is set. pytest's options give the defaults of those two.
    """
    __tracebackhide__ = True
    if "ortstress.workers.server" in sys.modules:
        raise BadInput('race was called on import. Call it in a test, or under `if __name__ == "__main__":`.')
    if not threads:
        raise BadInput("race needs a function for each thread, after the set-up.")
    from ortstress.engine.warm import warm_worker

    with warm_worker(options.ort, options.python) as worker, worker.new_harness_file() as file:
        from ortstress.scenario.harness import Harness

        harness = Harness(file)
        code = {
            "file": str(harness.file),
            "setup": harness.add(setup),
            "check": check and harness.add(check),
            "control": [control] if isinstance(control, str) else list(control),
            "ignore": [ignore] if isinstance(ignore, str) else list(ignore),
            "folder": str(Path.cwd()),
            "tolerance": {"rtol": rtol, "atol": atol},
        }
        actors = {
            f"thread {number}": {"steps": [{"call": harness.add(each)} for each in _as_list(thread)]}
            for number, thread in enumerate(threads, 1)
        }
        harness.save()
        code["path"] = _own_folders([*harness.roots, *map(Path, sys.path)])
        search = {"budget": options.budget or budget, "trials": trials, "preemptions": preemptions}
        scenario = {"name": "race", "code": code, "actors": actors, "search": search}
        passed = _run(
            worker, scenario, f"race-{code['setup']}", options.keep_reports if keep_report is None else keep_report
        )
    if passed.gaps and (options.fail_on_gaps if fail_on_gaps is None else fail_on_gaps):
        raise AssertionError(gaps_as_failure(passed.gaps))
    for gap in passed.gaps:
        warnings.warn(gap, stacklevel=2)
    return passed


def gaps_as_failure(gaps: Sequence[str]) -> str:
    return "\n".join(["No finding, but the search left gaps:", *(f"- {gap}" for gap in gaps)])


def _as_list(thread: Any) -> list[Any]:
    return list(thread) if isinstance(thread, list | tuple) else [thread]


def _own_folders(folders: Sequence[Path]) -> list[str]:
    """The worker's interpreter has installed packages of its own."""
    homes = [*map(sysconfig.get_path, ("stdlib", "scripts")), *site.getsitepackages(), site.getusersitepackages()]
    resolved = dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir())
    return [str(each) for each in resolved if not any(each.is_relative_to(Path(home).resolve()) for home in homes)]


def _run(worker: "WarmWorker", scenario: dict[str, Any], name: str, keeps_report: bool) -> Passed:
    __tracebackhide__ = True
    import msgspec

    from ortstress.campaign.advice import CALLERS
    from ortstress.model.files import new_folder
    from ortstress.report.in_process import run_in_process
    from ortstress.text import file_name

    had_folder, is_kept = options.out.exists(), False
    out = new_folder(options.out.absolute(), file_name(name))
    try:
        caller = CALLERS["race-with-budget" if options.budget else "race"]
        report = run_in_process(worker, scenario, out, caller, keeps_report)
        is_kept = report.verdict == "fail" or keeps_report
    finally:
        if not is_kept:
            shutil.rmtree(out, ignore_errors=True)
        if not (is_kept or had_folder):
            with contextlib.suppress(OSError):  # another test may have failed meanwhile
                options.out.rmdir()
    options.on_report(msgspec.to_builtins(report), out if is_kept else None)
    if report.verdict == "fail":
        raise AssertionError(_failure(report.findings[0]))
    if report.verdict != "pass":
        raise CannotRun(report.reason)
    gaps = tuple(gap.message for gap in report.gaps)
    return Passed(report.trials, gaps, report.search.complete, out if is_kept else None)


def _failure(finding: "Finding") -> str:
    from ortstress.cases.columns import columns_as_text
    from ortstress.cases.words import holdings_lines, with_heading
    from ortstress.text import printable

    title = f"{finding.kind}: " + with_heading(finding, "\n")
    parts = [title, columns_as_text(finding.interleaving), finding.stderr.strip()]
    parts += [*finding.notes, "\n".join(holdings_lines(finding))]
    parts += [f"It failed in {finding.replay} replays. Replay it with: {finding.command}"]
    return printable("\n\n".join(filter(None, parts)))
