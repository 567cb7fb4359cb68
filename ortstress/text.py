"""Keeps users' text as text."""

import re
from collections.abc import Sequence

# Control characters steer a terminal, and most are illegal in XML. The marks from U+061C on reorder or break a line.
_STEERING = "\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_UNPRINTABLE = re.compile(f"[{_STEERING}]")
_UNPRINTABLE_IN_A_LINE = re.compile(f"[{_STEERING}\n\t]")


def printable(text: object) -> str:
    """For text whose lines are its own, such as a stack."""
    return _UNPRINTABLE.sub(_escaped, str(text))


def one_line(text: object) -> str:
    """For a name, or a sentence that holds one: a line break in it could pass for a line of ours."""
    return _UNPRINTABLE_IN_A_LINE.sub(_escaped, str(text))


def indented(text: object) -> str:
    """For a message that may go on in indented lines. Any other line break came with a name."""
    return "\n  ".join(map(one_line, str(text).split("\n  ")))


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")[:80] or "unnamed"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
