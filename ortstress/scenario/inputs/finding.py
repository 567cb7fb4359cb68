"""Finds the samples that a path, a glob or a folder stands for, and what in a folder was passed over."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ortstress.scenario.variant import Variant

TEST_DATA = "test_data_set_*"


@dataclass
class FoundSamples:
    paths: list[Path] = field(default_factory=list)
    # Data files and subfolders, in a folder that was given, from which nothing is read.
    skipped: list[Path] = field(default_factory=list)


def find_samples(variant: Variant, session: str) -> FoundSamples:
    paths: list[Path] = []
    skipped: list[Path] = []
    for written in variant.scenario.sessions[session].samples:
        found, seen = FoundSamples(), set[Path]()
        for path in _matches(variant.folder, written) or _matches(variant.folder, written.replace("\\", "/")):
            _collect(path, found, seen)
        if not found.paths:
            problem = f"no .npz file, .npy file or {TEST_DATA} folder matches {variant.folder / written}."
            variant.fail(f"sessions.{session}.samples", f"{problem} A relative path starts from the scenario's folder.")
        paths += sorted(found.paths, key=in_natural_order)
        skipped += sorted(found.skipped, key=in_natural_order)
    # Another pattern may have named what one folder passed over.
    read = {*paths, *(above for folder in {path.parent for path in paths} for above in (folder, *folder.parents))}
    return FoundSamples(list(dict.fromkeys(paths)), [path for path in dict.fromkeys(skipped) if path not in read])


def in_natural_order(path: Path) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", str(path))]


def _matches(folder: Path, written: str) -> list[Path]:
    """Part by part, so that each can be a name that only looks like a pattern."""
    paths = [folder]
    for part in Path(os.path.expanduser(written)).parts:
        if part == "**":
            seen: set[Path] = set()
            paths = [each for path in paths if path.is_dir() for each in _folders_from(path, seen)]
        else:
            paths = [each for path in paths for each in _named(path, part)]
    return paths


def _named(folder: Path, part: str) -> list[Path]:
    if os.path.lexists(folder / part):
        return [folder / part]
    names = glob.glob(part, root_dir=folder) or glob.glob(part.replace("[", "[[]"), root_dir=folder)
    return [folder / name for name in names]


def _folders_from(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if _is_new(folder, seen):
        yield folder
        for each in filter(Path.is_dir, _visible_in(folder)):
            yield from _folders_from(each, seen)


def _is_new(folder: Path, seen: set[Path]) -> bool:
    """Links may lead to one folder by many ways, or in a circle."""
    count = len(seen)
    seen.add(folder.resolve())
    return len(seen) > count


def _visible_in(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(glob.glob("*", root_dir=folder))]


def _collect(path: Path, found: FoundSamples, seen: set[Path]) -> None:
    """A folder gives one kind only: beside .npz files, a .npy file or a subfolder is as likely to hold answers."""
    if not path.is_dir() or path.match(TEST_DATA) or any(path.glob("input_*.pb")):
        found.paths.append(path)
        return
    if not _is_new(path, seen):
        return
    entries = [each for each in _visible_in(path) if each.suffix.lower() in (".npz", ".npy", ".pb") or each.is_dir()]
    chosen = (
        [each for each in entries if each.suffix.lower() == ".npz" or each.match(TEST_DATA)]
        or [each for each in entries if each.suffix.lower() == ".npy"]
        or [each for each in entries if each.is_dir()]
    )
    for each in chosen:
        _collect(each, found, seen)
    found.skipped += entries
