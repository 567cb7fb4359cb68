"""`trace`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ortstress.checks.shapes import recorded_runs
from ortstress.checks.trace_files import check_trace
from ortstress.cli.slowest import print_slowest
from ortstress.errors import BadInput
from ortstress.profiling.config import ProfilingConfig
from ortstress.profiling.statistics import Statistics
from ortstress.profiling.trace import MODEL_RUN, read_trace
from ortstress.report.tables import add_row, make_console, plain_table
from ortstress.text import one_line, plural

# The rest is in --json.
_SHOWN_OPERATIONS = 25
# Exact percentiles for all but long traces.
_CONFIG = ProfilingConfig(enabled=True, reservoir_size=10_000)


def examine_traces(files: Sequence[Path], as_json: bool) -> int:
    total, each, described, findings = Statistics(_CONFIG), [], [], []
    for path in files:
        try:
            trace = read_trace(path)
        except OSError as error:
            raise BadInput(
                f"{path}: cannot be read: {error.strerror}. Give a file that ORT's profiler wrote."
            ) from error
        if "not an ORT profile" in trace.problem:
            raise BadInput(f"{path}: {trace.problem}. Give a file that ORT's profiler wrote.")
        findings += [{"file": str(path), "kind": s.kind, "message": s.message} for s in check_trace(trace)]
        unfinished = sum(MODEL_RUN not in run.shape for run in recorded_runs(trace))
        described.append({"file": str(path), "events": len(trace.starts), "threads_without_final_run": unfinished})
        statistics = Statistics(_CONFIG)
        if not trace.problem:
            statistics.add_file(path)
        each.append(statistics.summary())
        total.merge(statistics.collected)
    summary = {"format": 1, **total.summary(), "files": described, "findings": findings}
    if len(each) == 2:
        summary["comparison"] = _compare(*each)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _show(summary)
    if findings:
        return 1
    return 0 if any(file["events"] for file in described) else 3


def _compare(first: dict[str, Any], second: dict[str, Any]) -> list[dict[str, Any]]:
    before, after = ({row["name"]: row["mean_us"] for row in side["operations"]} for side in (first, second))
    rows = [
        {
            "name": name,
            "first_mean_us": before.get(name),
            "second_mean_us": after.get(name),
            "ratio": after[name] / before[name] if before.get(name) and name in after else None,
        }
        for name in before | after
    ]
    return sorted(rows, key=lambda row: -abs(after.get(row["name"], 0) - before.get(row["name"], 0)))


def _show(summary: dict[str, Any]) -> None:
    console = make_console()
    print_slowest(console, summary, _SHOWN_OPERATIONS)
    if summary.get("comparison"):
        table = plain_table("node", "first mean µs", "second mean µs", "ratio")
        for row in summary["comparison"][:_SHOWN_OPERATIONS]:
            figures = (row[key] for key in ("first_mean_us", "second_mean_us", "ratio"))
            add_row(table, row["name"], *("-" if figure is None else f"{figure:,.2f}" for figure in figures))
        console.print("", table)
    lines = [""]
    for file in summary["files"]:
        if count := file["threads_without_final_run"]:
            lines.append(
                f"{file['file']}: on {plural(count, 'thread')}, events belong to no run (the trace began or ended during one, or the session uses ORT_PARALLEL)."
            )
    lines += [f"{finding['file']}: {finding['kind']}: {finding['message']}" for finding in summary["findings"]]
    events = sum(file["events"] for file in summary["files"])
    verdict = "PASS" if events else "INCONCLUSIVE: no ORT events"
    if summary["findings"]:
        verdict = "FAIL"
    lines.append(f"{verdict}: {plural(summary['runs'], 'run')}, {plural(events, 'event')}")
    print("\n".join(map(one_line, lines)))
