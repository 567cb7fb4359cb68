"""Says the same things about a finding in the same way, in a case and in every report."""

from ortstress.engine.results import Finding
from ortstress.text import plural as plural

_INGREDIENTS = {
    "overlap": "overlapping calls",
    "pool": "ORT's thread pool",
    "profiler": "the profiler",
    "started_thread": "a race with a thread that your code starts",
}
_CONTRACTS = {
    "promised": "within ORT's promises",
    "unspecified": "unspecified by ORT",
    "misuse": "a misuse of ORT",
    "user_code": "in your own code",
}


def needs_sentence(finding: Finding) -> str:
    """A whole clause, as in "needs overlapping calls"."""
    if finding.needs is None:
        return "what it needs was not tested"
    clauses = []
    if finding.needs:
        clauses.append(f"needs {_listed(finding.needs)}")
    if finding.undetermined:
        clauses.append(f"may need {_listed(finding.undetermined)}")
    return "; ".join(clauses) or "fails serially"


def _listed(ingredients: list[str]) -> str:
    return ", ".join(_INGREDIENTS.get(each, each) for each in ingredients)


def contract_sentence(finding: Finding) -> str:
    if not finding.contract:
        return ""
    return f"{_CONTRACTS.get(finding.contract, finding.contract)}: {finding.contract_reason}"


def holdings_lines(finding: Finding) -> list[str]:
    """For the one who is about to publish the case."""
    lines = [f"The case holds {phrase}" for phrase in finding.holds] or ["The case holds no file or request of yours"]
    if finding.left_out:
        lines.append(
            f"It refers to, and does not hold: {', '.join(finding.left_out)} (`run --include-data` copies them)"
        )
    return lines


def size_sentence(finding: Finding) -> str:
    size = f"{plural(finding.threads, 'thread')}, {plural(finding.steps, 'step')}"
    if finding.threads < 2 and not finding.preemptions:
        return size
    if finding.control != "none":
        return f"{size}, {plural(finding.preemptions, 'preemption')}"
    return f"{size}, free-running"


def heading(finding: Finding) -> str:
    """What to look at first: the state that was raced, or the function that crashed. Empty if neither is known."""
    if finding.shared is not None:
        return str(finding.shared)
    if finding.crashed_in:
        return f"in {finding.crashed_in}"
    return ""


def with_heading(finding: Finding, separator: str) -> str:
    return separator.join(filter(None, [heading(finding), finding.message]))


def place_sentence(finding: Finding) -> str:
    """As in "node add_rows (ScatterND), in Scatter". Empty if nothing is known."""
    parts = []
    if finding.node:
        parts.append(f"node {finding.node} ({finding.op_type})" if finding.op_type else f"node {finding.node}")
    elif finding.op_type:
        parts.append(f"a {finding.op_type} node")
    if finding.function:
        parts.append(f"probably in {finding.function}" if finding.function_is_guess else f"in {finding.function}")
    return ", ".join(parts)
