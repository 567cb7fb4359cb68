"""The case of a command: its words and its schedule. Neither the program, its output nor its environment is in it."""

import dataclasses
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ortstress.cases.confinement import NATIVE, Allowed, refuse, refuse_links
from ortstress.cases.machine_paths import MachinePaths, map_texts
from ortstress.cases.origin import Origin, find_origin
from ortstress.cases.record import CaseRecord, OpenedCase, StoredCommand, is_case, read_record
from ortstress.cases.writer import CaseWriter, Told
from ortstress.engine.command.prepare import UNPREEMPTED, prepare_command
from ortstress.engine.command.runner import CommandRunner
from ortstress.engine.results import Interleaving
from ortstress.engine.runner import Runner
from ortstress.engine.runtime import describe_machine
from ortstress.engine.subject import Subject
from ortstress.errors import BadInput
from ortstress.model.command import CommandPlan
from ortstress.model.files import replace_file
from ortstress.scenario.command import variant_for
from ortstress.scheduler.exchange import MOST_PREEMPTIONS

# Its key among the files of a case's origin.
_FOLDER = "folder"


class CommandCaseWriter(CaseWriter):
    def _flags_needed(self, subject: Subject) -> list[str]:
        return [NATIVE]

    def _fill(self, folder: Path, told: Told) -> None:
        finding, subject, paths = told.finding, told.outcome.subject, MachinePaths()
        plan = subject.plan.command
        assert plan is not None
        finding.holds = ["the command and its arguments, and neither the program nor its output"]
        stored = msgspec.structs.replace(finding, case=None, command="", variants=[], stderr="", notes=[])
        # An exception's words are the program's output too.
        if finding.kind == "crash":
            stored.message = stored.message.partition(": ")[0]
        if self.private:
            stored.stacks, stored.function, stored.interleaving = [], "", Interleaving()
        words = [paths.without_names(word) for word in plan.words]
        hidden = {shown: word for shown, word in zip(words, plan.words, strict=True) if shown != word}
        record = CaseRecord(
            finding=map_texts(stored, paths.without_paths),
            cause="" if finding.kind == "crash" else told.cause,
            trial=dataclasses.replace(told.outcome.trial, from_template=False),
            ort=map_texts(subject.build, paths.without_paths),
            machine=describe_machine(),
            origin=self._origins.keep(Origin({_FOLDER: plan.folder}, hidden)),
            command=StoredCommand(words, plan.normal_status, plan.run_ms),
        )
        replace_file(folder / "case.json", record.encoded())


@dataclass(frozen=True)
class OpenedCommand(OpenedCase):
    plan: CommandPlan

    def prepare(self, runner: Runner, tell: Callable[[str], None]) -> Subject:
        assert isinstance(runner, CommandRunner)
        return prepare_command(runner, self.variant, self.plan, tell, is_stored=True)


def open_command_case(path: Path, allowed: Allowed) -> OpenedCommand | None:
    """None for any other kind of case, and for what is no case."""
    path = Path(os.path.expanduser(path))
    if not is_case(path):
        return None
    folder = path if path.is_dir() else path.parent
    refuse_links(folder, allowed)
    record = read_record(folder / "case.json")
    if (stored := record.command) is None:
        return None
    origin, schedule = find_origin(record.origin), record.trial.schedule
    words = tuple(origin.texts.get(word) or _at_home(word) for word in stored.words)
    is_whole = schedule is not None and len(schedule.preemptions) <= MOST_PREEMPTIONS
    if not is_whole or dataclasses.replace(record.trial, schedule=UNPREEMPTED.schedule) != UNPREEMPTED:
        raise BadInput(f"{folder / 'case.json'}: its trial is not that of a command. Copy the case again.")
    refuse(folder, [(NATIVE, f"the command `{shlex.join(words)}`")], allowed)
    plan = CommandPlan(words, _folder_for(words, origin), normal_status=stored.normal_status, run_ms=stored.run_ms)
    return OpenedCommand(folder.absolute(), record, variant_for(words), {}, {}, (), plan)


def _at_home(word: str) -> str:
    return os.path.expanduser(word) if word.startswith("~/") else word


def _folder_for(words: tuple[str, ...], origin: Origin) -> str:
    """The working directory, unless the command's files are only in the folder where the case was made."""
    first = origin.files.get(_FOLDER, "")
    if not os.path.isdir(first):
        return os.getcwd()
    named = [word for word in words if not os.path.isabs(word) and os.path.isfile(os.path.join(first, word))]
    return os.getcwd() if named and all(map(os.path.isfile, named)) else first
