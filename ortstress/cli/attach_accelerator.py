"""Checks and sums up the profile that a twin's provider wrote during a window."""

import shutil
import statistics
from pathlib import Path

from ortstress.live.target import MAX_NODE_EVENTS, Message
from ortstress.profiling.qnn import node_name, read_profile


def examine_provider_profile(described: Message, may_have_failed: int, out: Path | None) -> None:
    """Turns the path in a window's description of one trace into what that file says."""
    path, runs = Path(described.pop("provider_profile")), described["runs"]
    profile, graphs = read_profile(path), described.pop("graphs")
    problems = [f"it has a torn record: {profile.torn}"] if profile.torn else []
    if not graphs:
        problems.append("it is not known how many graphs a run executes")
    elif problem := profile.problem_with(runs, runs + may_have_failed, graphs):
        problems.append(problem)
    times = profile.accelerator_us
    # The twin repeats one run at a time, so a run's graphs follow each other.
    by_run = [sum(times[at : at + graphs]) for at in range(0, len(times), graphs)] if graphs else []
    summary: Message = {"complete": not problems, "problems": problems, "run_us": by_run[:MAX_NODE_EVENTS]}
    if by_run:
        summary |= {"median_us": statistics.median(by_run), "max_us": max(by_run)}
    summary["nodes"] = [
        {"name": node_name(name), "cycles_per_run": round(cycles / runs)}
        for name, cycles in profile.node_cycles.most_common()
    ]
    if out is not None and path.exists():
        summary["path"] = str(shutil.move(path, out / path.name))
    described["accelerator"] = summary
