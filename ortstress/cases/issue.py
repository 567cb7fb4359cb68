"""ISSUE.md: what ORT's maintainers ask a reporter for."""

import re
import textwrap
from typing import Any

from ortstress.cases.columns import columns_as_text
from ortstress.cases.confinement import flags_needed
from ortstress.cases.record import CaseRecord
from ortstress.cases.templating import render
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.model.providers import CUDA
from ortstress.scenario.sources import to_yaml
from ortstress.text import one_line

_SYMPTOMS = {
    "wrong_output": "wrong output",
    "run_error": "error",
    "lock_order": "locks taken in conflicting orders",
    "leak": "memory leak",
    "trace_invalid": "invalid profile",
    "trace_incomplete": "incomplete profile",
    "trace_lost": "lost profile",
    "protocol": "profiling calls out of order",
}
_CONDITIONS = {
    "overlap": "overlapping calls",
    "pool": "a thread pool",
    "profiler": "profiling",
    "started_thread": "a started thread",
}
# A title has to fit a line in a list of issues.
_QUOTED_CHARACTERS = 60
# What ORT puts before the words of a failed check: a file and line, then a function's whole signature.
_CHECK_LOCATION = re.compile(r"^\S+\.\w+:\d+ .*?\)( const)?( \[with .*?\])? ")


def _fence(text: str, least: int) -> str:
    """Longer than any run of backticks inside, so that the text cannot end it."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str, language: str = "") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _code(text: str) -> str:
    fence, padding = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{padding}{one_line(text)}{padding}{fence}"


def title_of(finding: Finding, version: str) -> str:
    """The operator, the symptom and the function, as far as each is known."""
    title = _SYMPTOMS.get(finding.kind, finding.kind)
    if finding.kind == "crash" and (signal := re.search(r"SIG[A-Z]+", finding.message)):
        title += f" ({signal[0]})"
    if finding.kind == "run_error":
        words = _CHECK_LOCATION.sub("", finding.message.partition("failed: ")[2] or finding.message)
        title += " " + _code(textwrap.shorten(words, _QUOTED_CHARACTERS, placeholder=" ...").rstrip("."))
    if finding.function:
        title += f" in {_code(finding.function)}"
    if finding.function_is_guess:
        title += " (guess)"
    if finding.needs:
        title += " with " + " and ".join(_CONDITIONS.get(each, each) for each in finding.needs)
    elif finding.needs is not None and not finding.undetermined:
        title += " on one thread"
    if finding.op_type:
        title = f"{_code(finding.op_type)}: {title}"
    return f"{title[0].upper()}{title[1:]} (ONNX Runtime {version})"


def render_issue(record: CaseRecord, outcome: Outcome, scenario: dict[str, Any]) -> str:
    finding, plan = record.finding, outcome.subject.plan
    users = [{step.session for step in thread.steps} for thread in record.trial.threads]
    configuration = {key: value for key, value in scenario.items() if key not in ("actors", "search", "name", "seed")}
    stacks = ["\n  ".join([f"{stack.title}:", *stack.frames]) for stack in finding.stacks]
    return render(
        "ISSUE.md.j2",
        record=record,
        finding=finding,
        fenced=_fenced,
        code=_code,
        title=title_of(finding, record.ort.version),
        columns=columns_as_text(finding.interleaving),
        stacks="\n\n".join(stacks),
        has_stacks_file=bool(outcome.history.stderr),
        shared=any(sum(name in used for used in users) > 1 for name in record.trial.sessions),
        api=plan.process.api,
        # --ort installs the CPU wheel.
        needs_gpu_wheel=any(session.provider == CUDA for session in plan.sessions.values()),
        configuration=to_yaml(configuration),
        flags=flags_needed(outcome.subject.variant.scenario),
    )
