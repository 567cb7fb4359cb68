"""Keeps a stranger's case inside its folder. Whatever could reach further is named, and needs a flag."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ortstress.cases.harmless import CONFIG_KEYS, PROVIDER_KEYS, RUN_KEYS
from ortstress.errors import BadInput
from ortstress.model.providers import provider_of
from ortstress.scenario.rules import provider_name
from ortstress.scenario.schema import Scenario
from ortstress.text import one_line

NATIVE, CODE, UNSAFE = "--allow-native", "--allow-code", "--allow-unsafe"
_WOULD = {
    NATIVE: "load native code",
    CODE: "run Python code",
    UNSAFE: "use keys or paths that may reach outside its folder",
}
# Keys that name a library to load, such as QNN's backend_path.
_LIBRARY_KEY = re.compile(r"(lib(rary)?|backend)_paths?$", re.IGNORECASE)


@dataclass(frozen=True)
class Allowed:
    """What the user trusts the case with."""

    native: bool = False
    code: bool = False
    unsafe: bool = False

    def has(self, flag: str) -> bool:
        return {NATIVE: self.native, CODE: self.code, UNSAFE: self.unsafe}[flag]


def flags_needed(scenario: Scenario) -> list[str]:
    """For a case made from this scenario. Its paths do not count, since a case gets copies of the files."""
    return list(dict.fromkeys(flag for flag, _ in _powers(scenario)))


def refuse_links(folder: Path, allowed: Allowed) -> None:
    """Call before any file of the case is read."""
    inside = folder.resolve()
    links = [
        (UNSAFE, f"{path.relative_to(folder)} is a link to {os.readlink(path)}")
        for path in folder.rglob("*")
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(inside)
    ]
    refuse(folder, links, allowed)


def confine(folder: Path, scenario: Scenario, allowed: Allowed) -> None:
    outside = [(UNSAFE, f"{key}: {path}") for key, path in _paths(scenario) if _leaves_folder(path)]
    refuse(folder, [*_powers(scenario), *outside], allowed)


def refuse(folder: Path, wanted: list[tuple[str, str]], allowed: Allowed) -> None:
    refused: dict[str, dict[str, None]] = {}
    for flag, what in wanted:
        if not allowed.has(flag):
            refused.setdefault(flag, {})[one_line(what)] = None
    if refused:
        deeds = "; and would ".join(f"{_WOULD[flag]}: {', '.join(things)}" for flag, things in refused.items())
        raise BadInput(f"{folder} would {deeds}. If you trust its source, add {' '.join(refused)}.")


def _powers(scenario: Scenario) -> Iterator[tuple[str, str]]:
    """Each with the flag that grants it."""
    if scenario.library:
        yield NATIVE, scenario.library
    if scenario.code:
        yield CODE, scenario.code.file or scenario.code.module or ""
    for name, session in scenario.sessions.items():
        provider = provider_of(provider_name(session))
        if provider.library or not provider.name:
            yield NATIVE, session.provider
        for library in session.custom_ops:
            yield NATIVE, library
        yield from _unlisted(f"sessions.{name}.config", session.config, CONFIG_KEYS)
        yield from _unlisted(f"sessions.{name}.provider_options", session.provider_options, PROVIDER_KEYS)
    for name, actor in scenario.actors.items():
        for action in actor.actions:
            yield from _unlisted(f"actors.{name}: config", action.run_config, RUN_KEYS)


def _unlisted(place: str, entries: dict[str, str], harmless: frozenset[str]) -> Iterator[tuple[str, str]]:
    for key, value in entries.items():
        if key not in harmless:
            yield NATIVE if _LIBRARY_KEY.search(key) else UNSAFE, f"{place}.{key}: {value}"


def _paths(scenario: Scenario) -> Iterator[tuple[str, str]]:
    """The data files. Libraries and code need a flag wherever they lie."""
    for name, session in scenario.sessions.items():
        yield f"sessions.{name}.model", session.model
        for pattern in session.samples:
            yield f"sessions.{name}.samples", pattern
        for input_name, spec in session.inputs.items():
            if spec.file is not None:
                yield f"sessions.{name}.inputs.{input_name}.file", spec.file


def _leaves_folder(written: str) -> bool:
    path = PurePosixPath(written.replace("\\", "/"))
    return path.is_absolute() or str(path).startswith("~") or ".." in path.parts
