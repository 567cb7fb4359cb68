"""ISSUE.md: what ORT's maintainers ask a reporter for."""

import io
import re
from typing import Any

from rich.console import Console

from ortstress.cases.record import CaseRecord
from ortstress.engine.outcome import Outcome
from ortstress.report.tables import columns_of
from ortstress.report.templating import render
from ortstress.scenario.sources import to_yaml

_STACK_LINES = 80


def _fenced(text: str, language: str = "") -> str:
    """A fence longer than any run of backticks inside, so that the text cannot end it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def render_issue(record: CaseRecord, outcome: Outcome, scenario: dict[str, Any]) -> str:
    columns = io.StringIO()
    Console(file=columns, width=110).print(columns_of(record.finding.interleaving))
    users = [{step.session for step in thread.steps} for thread in record.trial.threads]
    configuration = {key: value for key, value in scenario.items() if key not in ("actors", "search", "name", "seed")}
    return render(
        "ISSUE.md.j2",
        record=record,
        finding=record.finding,
        fenced=_fenced,
        columns="\n".join(line.rstrip() for line in columns.getvalue().splitlines()),
        shared=any(sum(name in used for used in users) > 1 for name in record.trial.sessions),
        api=outcome.subject.plan.process.api,
        configuration=to_yaml(configuration),
        stacks="\n".join(outcome.history.stderr.splitlines()[:_STACK_LINES]),
        is_native=bool(outcome.subject.plan.process.library or outcome.subject.plan.process.custom_ops),
    )
