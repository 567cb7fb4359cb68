"""Says the same things the same way in every report."""

from ortstress.engine.results import Finding
from ortstress.text import file_name as file_name
from ortstress.text import plural as plural
from ortstress.text import printable as printable

_INGREDIENTS = {"overlap": "overlapping calls", "pool": "ORT's thread pool", "profiler": "the profiler"}
_CONTRACTS = {
    "promised": "within ORT's promises",
    "unspecified": "unspecified by ORT",
    "misuse": "a misuse of ORT",
}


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
