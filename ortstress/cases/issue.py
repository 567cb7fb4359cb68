"""ISSUE.md: what ORT's maintainers ask a reporter for."""

import re
from typing import Any

from ortstress.cases.columns import columns_as_text
from ortstress.cases.confinement import flags_needed
from ortstress.cases.record import CaseRecord
from ortstress.cases.templating import render
from ortstress.engine.outcome import Outcome
from ortstress.scenario.sources import to_yaml

_STACK_LINES = 80


def _fenced(text: str, language: str = "") -> str:
    """A fence longer than any run of backticks inside, so that the text cannot end it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def render_issue(record: CaseRecord, outcome: Outcome, scenario: dict[str, Any]) -> str:
    users = [{step.session for step in thread.steps} for thread in record.trial.threads]
    configuration = {key: value for key, value in scenario.items() if key not in ("actors", "search", "name", "seed")}
    return render(
        "ISSUE.md.j2",
        record=record,
        finding=record.finding,
        fenced=_fenced,
        columns=columns_as_text(record.finding.interleaving),
        shared=any(sum(name in used for used in users) > 1 for name in record.trial.sessions),
        api=outcome.subject.plan.process.api,
        configuration=to_yaml(configuration),
        stacks="\n".join(outcome.history.stderr.splitlines()[:_STACK_LINES]),
        flags=flags_needed(outcome.subject.variant.scenario),
    )
