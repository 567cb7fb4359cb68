"""Keeps users' text as text, and says the same things the same way in every report."""

import re

from ortstress.engine.results import Finding

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_INGREDIENTS = {"overlap": "overlapping calls", "pool": "ORT's thread pool", "profiler": "the profiler"}
_CONTRACTS = {
    "promised": "within ORT's promises",
    "unspecified": "unspecified by ORT",
    "misuse": "a misuse of ORT",
}


def printable(text: object) -> str:
    """Control characters would steer a terminal, and are illegal in XML."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")[:80] or "unnamed"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def needs_sentence(finding: Finding) -> str:
    if finding.needs is None:
        return "not tested"
    needs = ", ".join(_INGREDIENTS[need] for need in finding.needs)
    undecided = ", ".join(_INGREDIENTS[need] for need in finding.undetermined)
    if undecided:
        return f"{needs}{'; ' * bool(needs)}undecided: {undecided}"
    return needs or "none of overlap, the pool and the profiler"


def contract_sentence(finding: Finding) -> str:
    return f"{_CONTRACTS[finding.contract]}: {finding.contract_reason}" if finding.contract else ""


def size_sentence(finding: Finding) -> str:
    how = "free-running" if finding.control == "none" else plural(finding.preemptions, "preemption")
    return f"{plural(finding.threads, 'thread')}, {plural(finding.steps, 'step')}, {how}"
