"""One cell of a scenario's matrix, which remembers where each of its values was written."""

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import msgspec

from ortstress.errors import BadInput
from ortstress.model.steps import Action
from ortstress.profiling.config import ProfilingConfig
from ortstress.scenario.paths import place_of
from ortstress.scenario.schema import Known, Scenario
from ortstress.scenario.tree import Node


@dataclass(frozen=True)
class Variant:
    scenario: Scenario
    # The matrix values, as in "guard=drain".
    label: str
    # What relative paths start from.
    folder: Path
    tree: Node
    # The `known` entries whose `when` holds here.
    known: tuple[Known, ...] = ()

    def fail(self, key: str, problem: str) -> NoReturn:
        raise BadInput(f"{place_of(self.tree, key)}: {key}: {problem}")

    def file(self, key: str, written: str) -> Path:
        path = self.folder / Path(written).expanduser()
        if not path.is_file() and "\\" in written:
            path = self.folder / written.replace("\\", "/")
        if not path.is_file():
            self.fail(key, f"there is no file {path}. A relative path starts from the scenario's folder.")
        return path.absolute()

    @property
    def profiling(self) -> ProfilingConfig:
        try:
            return ProfilingConfig(**msgspec.to_builtins(self.scenario.profiling))
        except ValueError as error:
            self.fail("profiling", f"{error}.")

    def actions_on(self, session: str) -> list[Action]:
        actors = self.scenario.actors.values()
        users = [actor for actor in actors if session in (actor.session or self.scenario.sessions)]
        return [action for actor in users for action in actor.actions]

    def has_lanes_on(self, session: str) -> bool:
        return any(action.uses_lane for action in self.actions_on(session))

    def known_entries(self, kind: str, message: str) -> list[Known]:
        """Those that match. An entry that says nothing matches nothing."""
        return [
            entry
            for entry in self.known
            if (entry.kind or entry.match.strip() or entry.when)
            and entry.kind in (None, kind)
            and entry.match.lower() in message.lower()
        ]

    def is_known(self, kind: str, message: str) -> bool:
        return bool(self.known_entries(kind, message))
