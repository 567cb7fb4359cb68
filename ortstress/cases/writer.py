"""Writes each finding's case: a folder that replays it, and that is fit to attach to a public bug report."""

import contextlib
import dataclasses
import os
import shlex
import shutil
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ortstress.cases.confinement import flags_needed
from ortstress.cases.contents import Contents, holdings, omissions, private_contents, sources_of, usual_contents
from ortstress.cases.hit_rate import measure_repro
from ortstress.cases.layout import Kind, Part, session_folder
from ortstress.cases.machine_paths import MachinePaths, map_texts, short_path
from ortstress.cases.modes import mode_for, narrow
from ortstress.cases.origin import Origin, Origins
from ortstress.cases.packing import Packer
from ortstress.cases.record import CaseRecord
from ortstress.cases.repro import render_repro, why_no_repro
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding, Interleaving, Sighting
from ortstress.engine.runtime import Runtime, describe_machine
from ortstress.engine.subject import Subject
from ortstress.explain.findings import Provenance, describe
from ortstress.model.contract import USER_CODE
from ortstress.model.files import new_folder, replace_file
from ortstress.model.scratch import scratch_until_whole
from ortstress.scenario.sources import to_yaml

# These are about the user's own limits and assertions, and give ORT's maintainers nothing to mend.
_NOT_ABOUT_ORT = ("threshold", "assertion")


@dataclass(frozen=True)
class Told:
    """What one case tells of."""

    finding: Finding
    cause: str
    outcome: Outcome
    provenance: Provenance
    repro_seconds: float = 0


class CaseWriter:
    """A case is whole or absent. Any thread may call."""

    def __init__(self, out: Path, runtime: Runtime, private: bool = False, include_data: bool = False) -> None:
        self._out = out
        self._runtime = runtime
        self.private = private
        self._include_data = include_data
        self._packer = Packer()
        self._origins = Origins()
        self._lock = threading.Lock()

    def save(
        self,
        finding: Finding,
        cause: str,
        outcome: Outcome,
        provenance: Provenance | None = None,
        repro_seconds: float = 0,
    ) -> None:
        """Gives the finding its `case` and its `command`, and says in it what the case holds."""
        folder = new_folder(self._out / "cases", finding.kind, always_number=True)
        with self._lock, _removed_on_failure(folder, blamed=folder):
            self._fill(folder, Told(finding, cause, outcome, provenance or Provenance(outcome.subject), repro_seconds))
        runtime = [short_path(Path(each)) if os.path.isabs(each) else each for each in self._runtime.arguments]
        words = ["ortstress", "replay", short_path(folder), *runtime, *self._flags_needed(outcome.subject)]
        finding.case = folder.relative_to(self._out).as_posix()
        finding.command = shlex.join(words)

    def rewrite(
        self, finding: Finding, cause: str, outcome: Outcome, provenance: Provenance, repro_seconds: float = 0
    ) -> None:
        """Puts a better trial in the finding's case, or gives it one. If that fails, the earlier case stays."""
        if finding.case is None:
            self.save(finding, cause, outcome, provenance, repro_seconds)
        else:
            folder = self._out / finding.case
            draft = new_folder(folder.parent, f".{folder.name}")
            with self._lock, _removed_on_failure(draft, blamed=folder):
                self._fill(draft, Told(finding, cause, outcome, provenance, repro_seconds))
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        for sighting in finding.variants:
            if sighting.variant == outcome.subject.variant.label:
                sighting.case = finding.case

    def save_elsewhere(
        self, finding: Finding, cause: str, others: Sequence[tuple[Sighting, Outcome, Provenance]]
    ) -> None:
        """A case for the same fault in each other variant."""
        for sighting, outcome, provenance in others:
            symptom = outcome.symptom((finding.kind, cause))
            assert symptom is not None
            twin = Finding(finding.kind, "", finding.known, sighting.count, replay=sighting.replay)
            describe(twin, outcome, symptom)
            self.save(twin, cause, outcome, provenance)
            sighting.case = twin.case
            if twin.holds != finding.holds:
                finding.notes.append(f"{twin.case}, of another variant, holds {'; '.join(twin.holds) or 'less'}.")

    def _flags_needed(self, subject: Subject) -> list[str]:
        return flags_needed(subject.variant.scenario)

    def _fill(self, folder: Path, told: Told) -> None:
        finding, outcome, subject = told.finding, told.outcome, told.outcome.subject
        mode = mode_for(sources_of(told.provenance.subject), folder)
        folder.chmod(mode & 0o700)
        # A disguised model stands in for the private one, and may be shown.
        hides = self.private and not finding.disguised
        needing_requests = () if finding.disguised else told.provenance.needing_requests
        contents = private_contents(subject) if hides else usual_contents(subject, needing_requests, self._include_data)
        paths = MachinePaths(self._runtime.python, contents.layout.code_folders)
        for number in range(len(subject.models)):
            (folder / session_folder(number)).mkdir()
        self._packer.copy(contents.layout, folder, mode)
        finding.holds, finding.left_out = holdings(contents, subject, finding.disguised), omissions(contents)
        if naming := [part.place for part in contents.layout.parts if _still_names_paths(folder, part, paths)]:
            finding.holds.append(f"the path of the home folder or the venv, written in {', '.join(naming)}")
        self._write_output(folder, outcome, paths)
        finding.repro = why_no_repro(finding, outcome, hides, contents.lacks_inputs)
        if not finding.repro:
            script = render_repro(map_texts(finding, paths.without_paths), outcome, contents.layout.scenario)
            replace_file(folder / "repro.py", paths.without_names(script).encode())
            finding.repro = measure_repro(self._runtime.python, folder, finding.kind, told.repro_seconds)
        self._write_record(folder, told, contents, paths, hides)
        narrow(folder, mode)

    def _write_output(self, folder: Path, outcome: Outcome, paths: MachinePaths) -> None:
        # A traceback quotes the code.
        if outcome.history.stderr and not (self.private and outcome.subject.variant.scenario.code):
            replace_file(folder / "stacks.txt", paths.without_paths(outcome.history.stderr).encode())
        if outcome.files and not self.private:
            (folder / "traces").mkdir()
            for name, content in outcome.files.items():
                replace_file(folder / "traces" / name, os.fsencode(paths.without_names(os.fsdecode(content))))

    def _write_record(self, folder: Path, told: Told, contents: Contents, paths: MachinePaths, hides: bool) -> None:
        finding, subject = told.finding, told.outcome.subject
        # A case is read elsewhere, where this machine's paths and the other variants mean nothing.
        stored = msgspec.structs.replace(finding, case=None, command="", variants=[], stderr="")
        trial = told.outcome.trial.without_survey()
        if self.private:
            stored.node = ""
            if trial.target is not None:
                trial = dataclasses.replace(trial, target=dataclasses.replace(trial.target, node=""))
            if subject.variant.scenario.code is not None:
                stored.interleaving, stored.shared = Interleaving(), None  # they quote the code
        origin = Origin({part.place: str(part.source.absolute()) for part in contents.left_out})

        def hidden(text: str) -> str:
            if (shown := paths.without_names(text)) != text:
                origin.texts[shown] = text
            return shown

        scenario, trial = map_texts((contents.layout.scenario, trial), hidden)
        # An error that names a path reads otherwise in each folder, so its kind alone has to do.
        names_a_path = "/" in told.cause and any(paths.without_paths(t) != t for t in (told.cause, finding.message))
        record = CaseRecord(
            finding=map_texts(stored, paths.without_paths),
            cause="" if names_a_path else told.cause,
            trial=trial,
            ort=map_texts(subject.build, paths.without_paths),
            requested_ort=self._runtime.ort,
            variant=paths.without_paths(subject.variant.label),
            machine=describe_machine(),
            private=hides,
            left_out=list(origin.files),
            origin=self._origins.keep(origin),
        )
        if origin.files and not record.origin:
            finding.left_out = [f"{each} (to be copied in for a replay: no cache)" for each in finding.left_out]
        replace_file(folder / "scenario.yaml", to_yaml(scenario).encode())
        if finding.kind not in _NOT_ABOUT_ORT and finding.contract != USER_CODE:
            from ortstress.cases.issue import render_issue  # its tables and templates are slow to import

            replace_file(folder / "ISSUE.md", render_issue(record, told.outcome, scenario).encode())
        # Last, since this file is what makes a folder a case.
        replace_file(folder / "case.json", record.encoded())


def _still_names_paths(folder: Path, part: Part, paths: MachinePaths) -> bool:
    """A model's notes are mended. Any other change could change what the file does."""
    copy = folder / part.place
    if part.kind in (Kind.ARRAYS, Kind.SIDE_FILE) or not paths.are_named_in(copy):
        return False
    if part.kind is Kind.MODEL:
        from ortstress.cases.model_notes import change_notes

        change_notes(copy, paths.without_paths)
    return paths.are_named_in(copy)


@contextlib.contextmanager
def _removed_on_failure(folder: Path, blamed: Path) -> Iterator[None]:
    try:
        with scratch_until_whole(folder):
            yield
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            # A failed copy names its source, which is not where the space ran out.
            raise OSError(error.errno, error.strerror, str(blamed)) from error
        raise
