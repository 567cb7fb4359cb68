"""Where a sweep's models come from: the user's files and folders, or the operator corpus."""

import fnmatch
import functools
import glob
import shutil
import tempfile
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ortstress.engine.prepare import Preparer
from ortstress.engine.probe import Probe
from ortstress.engine.results import Gap, KernelCoverage, ModelResult
from ortstress.engine.runner import Runner
from ortstress.errors import BadInput, OrtStressError, Unavailable, suggest
from ortstress.model.scratch import scratch_folder
from ortstress.scenario.corpus.building import Corpus, CorpusModel
from ortstress.scenario.corpus.example import Operator
from ortstress.scenario.model_info import MODEL_SUFFIXES
from ortstress.scenario.sources import Setting, read_source, tree_of, variants_of
from ortstress.scenario.suite import suite_for
from ortstress.scenario.tree import Node
from ortstress.scenario.variant import Variant
from ortstress.text import plural

_POOL = "sessions.main.options.intra_op_num_threads"
# Two runs each, since many faults leave the first answer right.
_CALLERS = {"callers": {"threads": 2, "steps": ["run"], "repeat": 2}}
# Of eight bits over the corpus's range of -1 to 1. A kernel may quantize each thread's share with its own scale.
_QUANTIZATION_STEP = 2 / 255
# The directed search ends by itself, so the budget is only a limit. One wrong answer says all that more would.
# What ORT writes outside its kernels is the same for every model, and on old releases would take most of the time.
_SEARCH = {"strategy": "audit", "budget": "30s", "stop_at": ["wrong_output"], "focus": "nodes"}


@dataclass(frozen=True)
class Item:
    name: str
    # Shorter, for its folder.
    label: str
    # Gives the scenario, and the file that it stands for. Raises BadInput.
    read: Callable[[], tuple[Node, Path]]
    # The part of the sweep that lies before it, from 0 to 1.
    position: float
    # Whether its own report is written even if it has no finding.
    keeps_report: bool = True
    discard: Callable[[], None] = lambda: None


class Source(Protocol):
    def items(self, python: str, scratch: Path) -> Generator[Item]:
        """Each is made when it is asked for."""

    def account(self, rows: Sequence[ModelResult]) -> tuple[KernelCoverage | None, list[Gap], str]:
        """What the rows covered, what they left out, and why they cannot make a pass, if they cannot."""


class Files:
    def __init__(self, paths: Sequence[Path]) -> None:
        found: dict[Path, Path] = {}
        for given in paths:
            for path in _models_in(given.expanduser()):
                found.setdefault(path.resolve(), path)
        self._paths = list(found.values())

    def items(self, python: str, scratch: Path) -> Generator[Item]:
        for number, path in enumerate(self._paths):
            label = path.absolute().parent.name if path.stem == "model" else path.stem
            yield Item(str(path), label, functools.partial(_scenario_of_file, path), number / len(self._paths))

    def account(self, rows: Sequence[ModelResult]) -> tuple[KernelCoverage | None, list[Gap], str]:
        untested = [row for row in rows if row.verdict == "inconclusive"]
        return None, [], f"{len(untested)} of {plural(len(rows), 'model')} could not be judged" if untested else ""


class Operators:
    def __init__(self, only: Sequence[str], skipped: Sequence[str]) -> None:
        self._only = only
        self._skipped = skipped
        self._wanted: list[Operator] = []
        self._obstacles: dict[Operator, str] = {}

    def items(self, python: str, scratch: Path) -> Generator[Item]:
        with Probe(python, scratch) as probe:
            corpus = Corpus(probe.kernels, probe.attempt)
            wanted = _matching(corpus.operators, self._only, "--operator") or set(corpus.operators)
            self._wanted = sorted(wanted - _matching(corpus.operators, self._skipped, "--skip"))
            self._obstacles = corpus.obstacles
            for number, operator in enumerate(self._wanted):
                for model in corpus.models_of(operator):
                    folder = Path(tempfile.mkdtemp(dir=scratch))
                    read = functools.partial(_scenario_of_operator, model, folder)
                    discard = functools.partial(shutil.rmtree, folder, ignore_errors=True)
                    yield Item(f"{operator}/{model.name}", model.name, read, number / len(self._wanted), False, discard)

    def account(self, rows: Sequence[ModelResult]) -> tuple[KernelCoverage | None, list[Gap], str]:
        judged = {row.name.partition("/")[0] for row in rows if row.verdict != "inconclusive"}
        reasons = {row.name.partition("/")[0]: row.reason for row in rows}
        reasons |= {str(operator): obstacle for operator, obstacle in self._obstacles.items()}
        names = [str(operator) for operator in self._wanted]
        missed = {name: reasons.get(name, "the sweep ended before it") for name in names if name not in judged}
        gaps = []
        if missed:
            what = f"{len(missed)} of {len(names)} operators with a CPU kernel were not reached"
            gaps.append(
                Gap("kernels_not_reached", f"{what}: see `kernels` in report.json. Sweep models that use them.")
            )
        if unjudged := sum(row.verdict == "inconclusive" for row in rows):
            what = f"{plural(unjudged, 'model')} of the corpus could not be judged"
            gaps.append(Gap("models_not_judged", f"{what}: each row says why. A larger --budget may help."))
        return KernelCoverage([name for name in names if name in judged], missed), gaps, ""


def _models_in(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise BadInput(f"{path}: no such file or folder. With no argument, sweep builds the operator corpus.")
    models = sorted(each for each in path.rglob("*") if _is_model(each) and not _is_litter(each.relative_to(path)))
    # A report's cases hold models too, and a second sweep of the same folder should not take them.
    models = [each for each in models if not each.is_dir() and not (each.parent.parent / "case.json").exists()]
    if not models:
        raise BadInput(f"{path} holds no .onnx or .ort file, at any depth. Give a folder of models.")
    return models


def _is_model(path: Path) -> bool:
    return path.suffix.lower() in MODEL_SUFFIXES


def _is_litter(path: Path) -> bool:
    """Such as .venv, or the ._model.onnx that macOS leaves beside a model."""
    return any(part.startswith(".") for part in path.parts)


def _matching(operators: Sequence[Operator], patterns: Sequence[str], option: str) -> set[Operator]:
    chosen: set[Operator] = set()
    for pattern in patterns:
        matches = [each for each in operators if _matches(each.name, pattern) or _matches(str(each), pattern)]
        if not matches:
            names = [each.name for each in operators]
            raise BadInput(f"{option} {pattern}: this ORT has no CPU kernel of that name. {suggest(pattern, names)}")
        chosen.update(matches)
    return chosen


def _matches(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name.lower(), pattern.lower())


def _scenario_of_file(path: Path) -> tuple[Node, Path]:
    if not _is_model(path):
        return read_source(path)
    if not path.is_file():
        raise BadInput(f"{path} is a link to a file that is gone. Mend the link, or remove it.")
    sessions = suite_for(path)["sessions"]
    sessions["main"].pop("guard", None)
    scenario = {"sessions": sessions, "actors": _CALLERS, "matrix": {_POOL: [1, 2]}, "search": _SEARCH}
    return tree_of(scenario, str(path)), path


def _scenario_of_operator(model: CorpusModel, folder: Path) -> tuple[Node, Path]:
    path = model.save(folder)
    session: dict[str, Any] = {
        "model": str(path),
        "samples": [f"{glob.escape(str(folder))}/test_data_set_*"],
        "carry": {},
        # An optimizer would fold or replace the one node that is under test.
        "options": {"graph_optimization_level": "ORT_DISABLE_ALL", "intra_op_num_threads": 2 if model.is_large else 1},
    }
    if model.is_large and model.is_quantized:
        session["tolerance"] = {"atol": _QUANTIZATION_STEP}
    scenario = {"name": model.name, "sessions": {"main": session}, "actors": _CALLERS, "search": _SEARCH}
    return tree_of(scenario, model.name), path


def check_changes(changes: Sequence[Setting]) -> Variant:
    """A mistake in an option should be one error, and not a row for every model."""
    scenario = {"sessions": {"main": {"model": "builtin:mlp"}}, "actors": _CALLERS}
    return variants_of(tree_of(scenario, "sweep"), Path("sweep"), changes)[0]


def require_provider(python: str, changes: Sequence[Setting]) -> None:
    """So should a provider that does not load. Whether it takes this small model does not matter."""
    changes = [(key, value) for key, value in changes if key.endswith(".provider")]
    if not changes:
        return
    with scratch_folder() as scratch, Runner(python, Path(scratch)) as runner:
        try:
            Preparer(runner, lambda note: None).prepare(check_changes(changes))
        except OrtStressError as error:
            if isinstance(error, Unavailable) or "sessions.main.provider: " in str(error):
                raise
