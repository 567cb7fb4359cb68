"""The stored form of a case, and opening one. Nothing here unpickles, or loads a library unasked."""

import dataclasses
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from zipfile import BadZipFile

import msgspec

from ortstress.cases.confinement import Allowed, confine, refuse_links
from ortstress.cases.format_1 import StoredTrial, read_trial
from ortstress.cases.layout import session_folder
from ortstress.cases.machine_paths import map_texts
from ortstress.cases.origin import find_origin
from ortstress.engine.prepare import Preparer, StoredInputs
from ortstress.engine.results import Finding
from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject, samples_of
from ortstress.errors import BadInput
from ortstress.model.plan import Build
from ortstress.model.steps import Idle
from ortstress.model.tensors import read_arrays
from ortstress.model.trial import Step, Trial
from ortstress.scenario.requests import takes_input_of, without_requests
from ortstress.scenario.sources import read_source, variants_of
from ortstress.scenario.variant import Variant

FORMAT = 1
# A schedule may also preempt threads that ORT starts. This is the scheduler's limit for all together.
_MOST_THREADS = 2048
# Far more than set-up ever makes for a session.
_MOST_INPUTS = 1024


class StoredCommand(msgspec.Struct):
    """As in model/command.py."""

    words: Annotated[list[str], msgspec.Meta(min_length=1)]
    normal_status: int | None = 0
    run_ms: Annotated[int, msgspec.Meta(ge=1, le=1 << 30)] = 1


class CaseRecord(msgspec.Struct, kw_only=True):
    """case.json. Fields may be added, with a default; none may go or change meaning."""

    format: int = FORMAT
    finding: Finding
    cause: str
    # The file has it as a `StoredTrial`.
    trial: Trial
    ort: Build
    # The release that --ort chose, which a replay then uses by default.
    requested_ort: str | None = None
    variant: str = ""
    machine: dict[str, str] = {}
    private: bool = False
    # The places of the files that it refers to, and the key under which the machine that made it finds them.
    left_out: list[str] = []
    origin: str = ""
    # In a case of `exec`, in place of a scenario.
    command: StoredCommand | None = None

    def encoded(self) -> bytes:
        stored = msgspec.structs.asdict(self) | {"trial": StoredTrial.of(self.trial)}
        return msgspec.json.format(msgspec.json.encode(stored)) + b"\n"


@dataclass(frozen=True)
class OpenedCase:
    folder: Path
    record: CaseRecord
    variant: Variant
    inputs: StoredInputs
    # Of the files that it refers to: those that are on this machine, by their places, and those that are not.
    borrowed: Mapping[str, Path]
    missing: Sequence[str]

    @property
    def what_is_missing(self) -> str:
        """Empty if nothing is."""
        sentences = []
        if files := [place for place in self.missing if not place.startswith("session-")]:
            sentences.append(
                f"The case refers to files that it does not hold, and that are not on this machine: "
                f"{', '.join(files)}. Ask for them, and copy them to those places in {self.folder}."
            )
        if len(files) < len(self.missing):
            sentences.append("The case's real requests are not on this machine, so generated inputs stand in.")
        return " ".join(sentences)

    def prepare(self, runner: Runner, tell: Callable[[str], None]) -> Subject:
        variant, preparer = self._with_borrowed_files(runner.scratch), Preparer(runner, tell)
        for number, name in enumerate(variant.scenario.sessions):
            if any(place.startswith(f"{session_folder(number)}/") for place in self.missing):
                variant = without_requests(variant, name)
        try:
            subject = self._with_enough_inputs(preparer, preparer.prepare(variant, self.inputs))
        except BadInput as error:
            if not self.missing:
                raise
            cause = str(error).strip().splitlines()[-1].strip()
            raise BadInput(f"{self.what_is_missing}\n  It cannot be set up as it is: {cause}") from error
        if problem := _mismatch(self.record.trial, subject):
            raise BadInput(f"{self.folder / 'case.json'}: {problem}. Restore the case's files as they were written.")
        if self.missing:
            tell(self.what_is_missing)
        return subject

    def _with_borrowed_files(self, scratch: Path) -> Variant:
        """In a copy, so that they are never in the folder that gets published, and no replay can change them."""
        if not self.borrowed:
            return self.variant
        copy = Path(tempfile.mkdtemp(prefix="case-", dir=scratch))
        for place, source in self.borrowed.items():
            (copy / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy / place)
        shutil.copytree(self.folder, copy, ignore_dangling_symlinks=True, dirs_exist_ok=True)
        return dataclasses.replace(self.variant, folder=copy)

    def _with_enough_inputs(self, preparer: Preparer, subject: Subject) -> Subject:
        """The trial picks inputs by number, and set-up may have generated fewer than the case had."""
        inputs = {name: samples_of(subject, name) for name, stored in self.inputs.items() if not stored}
        steps, is_short = self.record.trial.steps, False
        for name, made in inputs.items():
            count = 1 + max((step.input for step in steps if takes_input_of(step, subject.variant, name)), default=0)
            if len(made) < count <= _MOST_INPUTS:
                inputs[name], is_short = list(itertools.islice(itertools.cycle(made), count)), True
        return preparer.prepare(subject.variant, {**self.inputs, **inputs}) if is_short else subject


def is_case(path: Path) -> bool:
    return (path / "case.json").is_file() or (path.name == "case.json" and path.is_file())


def open_case(path: Path, allowed: Allowed) -> OpenedCase:
    path = Path(os.path.expanduser(path))  # a finding's command quotes it
    if not is_case(path):
        cases = sorted(map(str, path.glob("cases/*"))) if path.is_dir() else []
        advice = f"Its cases are: {', '.join(cases)}" if cases else "Give a folder from a report's cases/."
        raise BadInput(f"{path} is not a case: it has no case.json. {advice}")
    folder = path if path.is_dir() else path.parent
    refuse_links(folder, allowed)
    record = read_record(folder / "case.json")
    if record.command is not None:
        raise BadInput(f"{folder} is the case of a command, which brings its own ORT. Only `replay` can run it.")
    if not (folder / "scenario.yaml").is_file():
        raise BadInput(f"{folder}: scenario.yaml is missing. Copy the whole case folder.")
    origin = find_origin(record.origin)
    tree, path = read_source(folder / "scenario.yaml")
    tree, record.trial = map_texts((tree, record.trial), lambda text: origin.texts.get(text, text))
    variant = variants_of(tree, path)[0]
    confine(folder, variant.scenario, allowed)
    if record.private:
        _require_what_was_left_out(folder, variant)
    # What the reader has copied in comes first.
    absent = [place for place in record.left_out if not os.path.exists(folder / place)]
    borrowed = {place: Path(origin.files[place]) for place in absent if os.path.isfile(origin.files.get(place, ""))}
    missing = [place for place in absent if place not in borrowed]
    return OpenedCase(folder.absolute(), record, variant, read_inputs(folder, variant), borrowed, missing)


def _require_what_was_left_out(folder: Path, variant: Variant) -> None:
    code = variant.scenario.code
    if code is not None and code.file is not None and not (folder / code.file).is_file():
        raise BadInput(f"{folder} was saved with --private. To replay it, copy your code to {folder / code.file}.")
    for session in variant.scenario.sessions.values():
        if not session.model.startswith("builtin:") and not (folder / session.model).is_file():
            raise BadInput(
                f"{folder} was saved with --private. To replay it, copy the model to {folder / session.model}."
            )


def read_record(path: Path) -> CaseRecord:
    try:
        data = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=dict)
        if data.get("format") != FORMAT:
            raise BadInput(f"{path} has format {data.get('format')}, and this ortstress reads {FORMAT}. Upgrade it.")
        return msgspec.convert(data | {"trial": read_trial(data)}, CaseRecord)
    except (msgspec.DecodeError, OSError, UnicodeDecodeError) as error:
        raise BadInput(f"{path} is damaged: {error}. Copy the case again.") from error


def read_inputs(folder: Path, variant: Variant) -> StoredInputs:
    inputs = {}
    for number, name in enumerate(variant.scenario.sessions):
        home = folder / session_folder(number)
        paths = [home / f"inputs-{index}.npz" for index in range(len(list(home.glob("inputs-*.npz"))))]
        try:
            inputs[name] = [read_arrays(path) for path in paths]
        except (ValueError, OSError, KeyError, EOFError, BadZipFile, TypeError) as error:
            raise BadInput(f"{home}: an inputs file is damaged, or holds pickled objects: {error}") from error
    return inputs


def _mismatch(trial: Trial, subject: Subject) -> str:
    sessions = subject.plan.sessions
    allowed = {step.signature for thread in subject.threads for step in thread.steps}
    if subject.plan.code is not None:
        allowed.add(Step.of(Idle(), "").signature)  # the search adds it
    if not trial.steps or not {*trial.sessions} <= sessions.keys():
        return "its trial does not use the sessions of scenario.yaml"
    for step in trial.steps:
        inputs = subject.input_count(step) if step.signature in allowed else 0
        if inputs and step.session in sessions:
            inputs = max(inputs, sessions[step.session].input_count)
        if not 0 <= step.input < inputs:
            return f"its step {step.kind} on {step.session} is not in scenario.yaml, or lacks its input"
    if len(trial.threads) > len(subject.threads) + 1:
        return "its trial has more threads than scenario.yaml"
    schedule = trial.schedule
    if schedule and sorted(schedule.order) != list(range(len(trial.threads))):
        return "its schedule does not name each thread once"
    if schedule and not all(0 <= preemption.thread < _MOST_THREADS for preemption in schedule.preemptions):
        return "its schedule preempts a thread that it does not have"
    return ""
