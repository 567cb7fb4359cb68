"""The index of guessed names for a stripped library. It takes seconds to make, so it is cached by build id."""

import contextlib
import os
from pathlib import Path

import msgspec

from ortstress.engine.runtime import cache_folder
from ortstress.explain.names.binary import Binary, build_id
from ortstress.explain.names.classes import Classes
from ortstress.explain.names.messages import names_from_messages

# Raise it when the rules change, so that older indexes are passed over.
_RULES_VERSION = 2


class Guess(msgspec.Struct, array_like=True, frozen=True):
    # The likeliest first. With several, the others were inlined into the real one.
    names: tuple[str, ...]
    file: str = ""


def guesses_for(path: Path, binary: Binary) -> dict[int, Guess]:
    """By the start of each function and cold part."""
    identity = build_id(path)
    if not identity:
        return make_guesses(binary)
    entry = cache_folder() / "names" / f"{identity}-{_RULES_VERSION}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(entry.read_bytes(), type=dict[int, Guess])
    guesses = make_guesses(binary)
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        entry.parent.mkdir(parents=True, exist_ok=True)
        partial = entry.with_suffix(f".{os.getpid()}")
        partial.write_bytes(msgspec.json.encode(guesses))
        partial.replace(entry)
    return guesses


def make_guesses(binary: Binary) -> dict[int, Guess]:
    if not binary.is_x86_64 or not binary.sizes:
        return {}
    reports = names_from_messages(binary)
    sole = {start: each[0] for start, each in reports.items() if len(each) == 1}
    classes = Classes(binary)
    typed = classes.lambdas() | classes.methods({start: report.function for start, report in sole.items()})
    names = {start: tuple(dict.fromkeys(report.function for report in each)) for start, each in reports.items()}
    # A type is better evidence than a message, which may come from a function that was inlined.
    names |= {start: (name,) for start, name in typed.items()}
    guesses = {start: Guess(each, sole[start].file if start in sole else "") for start, each in names.items()}
    return guesses | {part: guesses[owner] for part, owner in binary.owners.items() if owner in guesses}
