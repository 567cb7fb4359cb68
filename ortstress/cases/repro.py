"""repro.py: a case's program as a plain script, for a reader who has only onnxruntime and numpy."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from ortstress.cases.templating import render
from ortstress.checks.causes import essence
from ortstress.data.plan import CPU
from ortstress.data.steps import Seconds, Sleep
from ortstress.data.tensors import NUMPY_TYPES, STRING
from ortstress.data.trial import Step
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.worker.steps import code_of

_MAX_RUNS = 3
# Plain threads need several callers to meet a window that a schedule hits with one.
_CALLER_COPIES = 3


def why_no_repro(finding: Finding, outcome: Outcome, private: bool) -> str:
    plan = outcome.subject.plan
    kinds = {step.kind for step in outcome.trial.steps}
    types = [kind for s in plan.sessions.values() for kind in (*s.input_types.values(), *s.output_types.values())]
    reasons = [
        (any(step.action.calls_code for step in outcome.trial.steps), "the case holds your code itself"),
        (private, "the model is left out"),
        (
            finding.kind in ("protocol", "lock_order", "threshold"),
            "a plain script cannot observe this kind of finding",
        ),
        (outcome.subject.has_lanes, "graph lanes need ortstress's device code"),
        (
            any(s.provider != CPU and "WebGpu" in s.provider for s in plan.sessions.values()),
            "WebGPU needs a plugin",
        ),
        (
            any(kind not in (*NUMPY_TYPES, STRING) for kind in types),
            "the model has values that numpy cannot hold",
        ),
        (plan.process.api == "c" and STRING in types, "strings in the C API need ortstress's driver"),
        (
            any(plan.process.api not in code_of(kind).REPRO for kind in kinds),
            "these steps need ortstress's driver",
        ),
    ]
    return next((f"there is no repro.py, because {reason}" for applies, reason in reasons if applies), "")


def render_repro(finding: Finding, cause: str, outcome: Outcome, scenario: dict[str, Any]) -> str:
    trial, plan = outcome.trial, outcome.subject.plan
    sessions = {
        name: {
            "folder": os.path.dirname(scenario["sessions"][name]["model"]),
            "inputs": list(session.input_types),
            "provider": (session.provider, session.provider_options),
            "options": session.options,
            "config": session.config,
            "custom_ops": scenario["sessions"][name].get("custom_ops", []),
        }
        for name, session in plan.sessions.items()
        if name in trial.sessions
    }
    threads = [[each for step in thread.steps for each in _plain(step)] for thread in trial.threads if thread.steps]
    is_race = len(threads) > 1 and (finding.needs is None or "overlap" in finding.needs + finding.undetermined)
    original = len(threads)
    actions = [step.action for step in trial.steps]
    plain_runs = sorted({step.kind for step in trial.steps if step.action.runs and not step.action.is_async})
    callers = [steps for steps in threads if all(step[0] in plain_runs for step in steps)]
    if is_race and trial.schedule and len(callers) < _CALLER_COPIES:
        threads += (callers * _CALLER_COPIES)[: _CALLER_COPIES - len(callers)]
    kinds = {step[0] for steps in threads for step in steps}
    return render(
        "repro.py.j2",
        finding=finding,
        cause=cause,
        message=essence(finding.message)[:200],
        version=outcome.subject.build.version,
        process=plan.process,
        library=scenario.get("library"),
        sessions=sessions,
        threads=threads,
        code={kind: code_of(kind).REPRO[plan.process.api].strip() for kind in sorted(kinds)},
        plain_runs=plain_runs,
        has_async=any(action.is_async for action in actions),
        needs_options=any(action.run_config or action.touches_other_runs for action in actions),
        is_race=is_race,
        original=original,
        profiles=outcome.subject.uses_profiler(trial),
        uncompared=[
            [name in s.uncompared for name in s.output_types] for n, s in plan.sessions.items() if n in sessions
        ],
        hang_seconds=round(5 + 50 * (plan.run_seconds + outcome.subject.creation_seconds) + len(trial.steps) / 100),
        stagger=max(0.0006, round(plan.run_seconds, 4)),
    )


def _plain(step: Step) -> list[tuple[str, str, int, dict[str, Any]]]:
    settings = step.settings | ({"config": step.action.run_config} if step.action.run_config else {})
    plain = [(step.kind, step.session, step.input, settings)]
    if step.pause_us:
        return _plain(Step.of(Sleep(Seconds(step.pause_us / 1e6)), step.session)) + plain
    return plain


def measure_repro(python: str, folder: Path, seconds: float) -> str:
    """Runs the script as a reader would, for about `seconds` in all."""
    command = "`python repro.py` needs only onnxruntime and numpy"
    if not seconds:
        return f"{command}; its hit rate was not measured"
    deadline, each = time.monotonic() + seconds, max(0.3, round(seconds / 2, 1))
    failed = runs = tries = 0
    while runs < _MAX_RUNS and (not runs or time.monotonic() + each < deadline):
        status, output = _run_script(python, folder, each)
        if status is None:
            break
        if "Traceback" in output and "FAILED" not in output:
            return f"repro.py does not run here: {output.strip().splitlines()[-1]}"
        runs, failed = runs + 1, failed + bool(status)
        tries += sum(int(count) for count in re.findall(r"no failure in (\d+) tries", output))
    if not runs:
        return f"{command}; it did not finish in the time, so its hit rate was not measured"
    quiet = f", and made {tries:,} tries without failing" if failed < runs else ""
    return f"{command}; it failed in {failed} of {runs} runs of up to {each:g} s{quiet}"


def _run_script(python: str, folder: Path, seconds: float) -> tuple[int | None, str]:
    arguments = [python, "-B", "repro.py", str(seconds)]
    with subprocess.Popen(
        arguments, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as script:
        try:
            output = script.communicate(timeout=seconds + 10)[0]
            return script.returncode, output.decode(errors="replace")
        except subprocess.TimeoutExpired:
            os.killpg(script.pid, signal.SIGKILL)
            return None, ""
