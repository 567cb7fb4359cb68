"""Guesses names from error messages: a failed check reports its own __FILE__ and function."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ortstress.explain.names.binary import Binary
from ortstress.explain.names.spelling import last_part, shortened

_SOURCE_FILE = re.compile(r"(?:\S*/)?([\w+-]+\.(?:c|cc|cpp|cxx|h|hpp))")
_IDENTIFIER = re.compile(r"~?[A-Za-z_]\w*")
_QUALIFIED = re.compile(r"\w+(::(~?\w+|\{lambda\}|operator\(\)))+")
# What sets a __PRETTY_FUNCTION__ apart from the text of a condition, which a check also reports.
_SIGNATURE = re.compile(r"[^!=|\"]*\)( const| mutable)?>?( \[with .*\])?")
_RETURN_TYPE_OR_NAMESPACE = re.compile(r"[^(]* |\w+::\w+(<.*>)?::")
# Bytes of code between the loads of __FILE__ and of a bare __FUNCTION__, which could be any word.
_BESIDE = 32
# A bare name that this many functions report is a helper that was inlined into them all.
_MOST_FUNCTIONS_PER_WORD = 8
_MOST_CANDIDATES = 3


class Report(NamedTuple):
    """One check's account of where it is."""

    function: str
    file: str


def source_file(text: str) -> str:
    """The file's name if the text is a __FILE__, or else empty."""
    found = _SOURCE_FILE.fullmatch(text)
    return found[1] if found else ""


def names_from_messages(binary: Binary) -> dict[int, list[Report]]:
    """By function, the likeliest first. With several, all but one were inlined."""
    counts = {start: Counter(_reports(binary, taken)) for start, taken in binary.addresses_taken.items()}
    reporters = Counter(report for reports in counts.values() for report in reports)
    names = {}
    for start, reports in counts.items():
        spellings: dict[Report, Counter[str]] = defaultdict(Counter)
        for report, count in reports.items():
            is_word = bool(_IDENTIFIER.fullmatch(report.function))
            is_inlined = reporters[report] > (_MOST_FUNCTIONS_PER_WORD if is_word else 1)
            if not is_inlined and not report.file.endswith((".h", ".hpp")):
                name = shortened(report.function)
                spellings[Report(last_part(name), report.file)][name] += count
        likeliest = sorted(spellings, key=lambda report: spellings[report].total(), reverse=True)
        if likeliest:
            names[start] = [Report(max(spellings[each], key=len), each.file) for each in likeliest[:_MOST_CANDIDATES]]
    return names


def _reports(binary: Binary, taken: list[tuple[int, int]]) -> Iterator[Report]:
    texts = [(at, text) for at, target in taken if (text := binary.text_at(target))]
    for index, (at, text) in enumerate(texts):
        file = source_file(text)
        if not file:
            continue
        nearby = sorted((abs(other - at), text) for other, text in texts[max(0, index - 1) : index + 3])
        signatures = [text for _, text in nearby if _is_signature(text)]
        words = [text for distance, text in nearby if distance < _BESIDE and _IDENTIFIER.fullmatch(text)]
        if candidates := signatures or words:
            yield Report(candidates[0], file)


def _is_signature(text: str) -> bool:
    if "::" not in text or not _SIGNATURE.fullmatch(text) or not _RETURN_TYPE_OR_NAMESPACE.match(text):
        return False
    name = shortened(text.replace("onnxruntime::", "ort::"))
    # The standard library has assertions of its own, which land beside other checks.
    return bool(_QUALIFIED.fullmatch(name)) and not name.startswith("std::")
