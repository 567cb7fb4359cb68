"""`ortstress.race`: races a test's own functions. A worker imports the test's module too, so this imports little."""

import contextlib
import json
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from ortstress.errors import BadInput, CannotRun

State = TypeVar("State")
_DEFAULT_BUDGET = "5s"
# With a number of trials, time is only a last resort.
_BUDGET_WITH_TRIALS = "10m"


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
    # The folder of its report, if that was asked for.
    report: Path | None = None


def race(
    setup: Callable[[], State],
    *threads: Callable[[State], object] | Sequence[Callable[[State], object]],
    check: Callable[[State], object] | None = None,
    control: str | Sequence[str] = (),
    budget: str | None = None,
    trials: int | None = None,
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
    from ortstress.scenario.harness import Harness
    from ortstress.scenario.schema import LEAST_TRIALS_OF_CODE, Kind
    from ortstress.scenario.sources import to_yaml

    with tempfile.TemporaryDirectory(prefix="ortstress-") as folder:
        harness = Harness(Path(folder))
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
        usual = _BUDGET_WITH_TRIALS if trials else _DEFAULT_BUDGET
        search: dict[str, Any] = {"budget": budget or usual, "trials": trials, "stop_at": list(get_args(Kind))}
        if not (budget or trials or options.budget):
            search["least_trials"] = LEAST_TRIALS_OF_CODE
        scenario = Path(folder, "race.yaml")
        scenario.write_text(to_yaml({"code": code, "actors": actors, "search": search}), encoding="utf-8")
        passed = _run(scenario, f"race-{code['setup']}", options.keep_reports if keep_report is None else keep_report)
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


def run_command(
    scenario: Path, out: Path, caller: str
) -> tuple["subprocess.CompletedProcess[str]", dict[str, Any] | None]:
    """One `ortstress run`, and its report if it got that far. `caller` is "race" or "pytest", for the advice."""
    command = [sys.executable, "-P", "-m", "ortstress", "run", str(scenario), f"--out={out}", *options.arguments]
    command.append(f"--caller={caller}-with-budget" if options.budget else f"--caller={caller}")
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    return done, json.loads((out / "report.json").read_bytes()) if (out / "report.json").exists() else None


def _run(scenario: Path, name: str, keeps_report: bool) -> Passed:
    __tracebackhide__ = True
    from ortstress.model.files import new_folder
    from ortstress.text import file_name

    had_folder = options.out.exists()
    out = new_folder(options.out.absolute(), file_name(name))
    done, report = run_command(scenario, out, "race")
    is_kept = report is not None and (done.returncode == 1 or keeps_report)
    if report is not None:
        options.on_report(report, out if is_kept else None)
    if done.returncode == 1 and report is not None:
        raise AssertionError(_failure(report))
    if not is_kept:
        shutil.rmtree(out, ignore_errors=True)
    if not had_folder:
        with contextlib.suppress(OSError):  # another test may have failed meanwhile
            options.out.rmdir()
    if done.returncode or report is None:
        error = BadInput if done.returncode == BadInput.exit_status else CannotRun
        words = report["reason"] if report else done.stderr.strip()
        # The place in the scenario means nothing to someone who never saw it.
        raise error(words.split(": ", 3)[-1] if str(scenario) in words.partition("\n")[0] else words)
    return Passed(report["trials"], tuple(gap["message"] for gap in report["gaps"]), out if is_kept else None)


def _failure(report: dict[str, Any]) -> str:
    import msgspec

    from ortstress.cases.columns import columns_as_text
    from ortstress.cases.words import holdings_lines, with_heading
    from ortstress.engine.results import Finding
    from ortstress.text import printable

    finding = msgspec.convert(report["findings"][0], Finding)
    title = f"{finding.kind}: " + with_heading(finding, "\n")
    parts = [title, columns_as_text(finding.interleaving), finding.stderr.strip()]
    parts += [*finding.notes, "\n".join(holdings_lines(finding))]
    parts += [f"It failed in {finding.replay} replays. Replay it with: {finding.command}"]
    return printable("\n\n".join(filter(None, parts)))
