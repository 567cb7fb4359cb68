"""Writes each finding's case: a folder that replays it anywhere, and reads as a bug report."""

import contextlib
import dataclasses
import shlex
import shutil
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from ortstress.cases.confinement import flags_needed
from ortstress.cases.hit_rate import measure_repro
from ortstress.cases.issue import render_issue
from ortstress.cases.packing import Packer
from ortstress.cases.record import CaseRecord
from ortstress.cases.repro import render_repro, why_no_repro
from ortstress.data.contract import USER_CODE
from ortstress.data.files import new_folder, replace_file
from ortstress.data.scratch import scratch_until_whole
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding, Interleaving, Sighting
from ortstress.engine.runtime import Runtime, describe_machine
from ortstress.explain.findings import describe
from ortstress.scenario.sources import to_yaml

# These are about the user's own limits and assertions, and give ORT's maintainers nothing to mend.
_NOT_ABOUT_ORT = ("threshold", "assertion")


class CaseWriter:
    """A case is whole or absent. Any thread may call."""

    def __init__(self, out: Path, runtime: Runtime, private: bool = False) -> None:
        self._out = out
        self._runtime = runtime
        self.private = private
        # By whether they leave the models out.
        self._packers = {hides: Packer(hides) for hides in (False, True)}
        self._lock = threading.Lock()

    def save(self, finding: Finding, cause: str, outcome: Outcome) -> None:
        """Gives the finding its `case` and its `command`."""
        folder = new_folder(self._out / "cases", finding.kind, always_number=True)
        with self._lock, _removed_on_failure(folder, blamed=folder):
            self._fill(folder, finding, cause, outcome)
        target = f"./{folder}" if str(folder).startswith("-") else str(folder)
        flags = [*self._runtime.arguments, *flags_needed(outcome.subject.variant.scenario)]
        finding.case = folder.relative_to(self._out).as_posix()
        finding.command = shlex.join(["ortstress", "replay", target, *flags])

    def rewrite(self, finding: Finding, cause: str, outcome: Outcome, repro_seconds: float = 0) -> None:
        """Puts a better trial in the finding's case. If that fails, the earlier case stays."""
        if finding.case is None:
            return
        folder = self._out / finding.case
        draft = new_folder(folder.parent, f".{folder.name}")
        with self._lock, _removed_on_failure(draft, blamed=folder):
            self._fill(draft, finding, cause, outcome, repro_seconds)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
        for sighting in finding.variants:
            if sighting.variant == outcome.subject.variant.label:
                sighting.case = finding.case

    def save_elsewhere(self, finding: Finding, cause: str, others: Sequence[tuple[Sighting, Outcome]]) -> None:
        """A case for the same fault in each other variant."""
        for sighting, outcome in others:
            symptom = outcome.symptom((finding.kind, cause))
            assert symptom is not None
            twin = Finding(finding.kind, "", finding.known, sighting.count, replay=sighting.replay)
            describe(twin, outcome, symptom)
            self.save(twin, cause, outcome)
            sighting.case = twin.case

    def _fill(self, folder: Path, finding: Finding, cause: str, outcome: Outcome, repro_seconds: float = 0) -> None:
        subject = outcome.subject
        # A disguised model stands in for the private one, and may be shown.
        hides = self.private and not finding.disguised
        scenario = self._packers[hides].pack(subject, folder)
        replace_file(folder / "scenario.yaml", to_yaml(scenario).encode())
        # A traceback quotes the code.
        if outcome.history.stderr and not (self.private and subject.variant.scenario.code):
            replace_file(folder / "stacks.txt", outcome.history.stderr.encode())
        if outcome.files and not self.private:
            (folder / "traces").mkdir()
            for name, content in outcome.files.items():
                replace_file(folder / "traces" / name, content)
        finding.repro = why_no_repro(finding, outcome, hides)
        if not finding.repro:
            replace_file(folder / "repro.py", render_repro(finding, outcome, scenario).encode())
            finding.repro = measure_repro(self._runtime.python, folder, finding.kind, repro_seconds)
        # A case is read elsewhere, where this machine's paths and the other variants mean nothing.
        stored = msgspec.structs.replace(finding, case=None, command="", variants=[], stderr="")
        trial = outcome.trial.without_survey()
        if self.private:
            stored.node = ""
            if trial.target is not None:
                trial = dataclasses.replace(trial, target=dataclasses.replace(trial.target, node=""))
            if subject.variant.scenario.code is not None:
                stored.interleaving = Interleaving()  # its rows quote the code
        record = CaseRecord(
            finding=stored,
            cause=cause,
            trial=trial,
            ort=subject.build,
            requested_ort=self._runtime.ort,
            variant=subject.variant.label,
            machine=describe_machine(),
            private=hides,
        )
        if finding.kind not in _NOT_ABOUT_ORT and finding.contract != USER_CODE:
            replace_file(folder / "ISSUE.md", render_issue(record, outcome, scenario).encode())
        # Last, since this file is what makes a folder a case.
        replace_file(folder / "case.json", msgspec.json.format(msgspec.json.encode(record)) + b"\n")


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
