"""Ways to drive ortstress from a test: in this process, or as a user's command."""

import dataclasses
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ortstress.engine.prepare import Preparer
from ortstress.engine.runner import Runner
from ortstress.model.trial import Position, Preemption, Schedule
from ortstress.scenario.sources import parse_setting, to_yaml, tree_of, variants_of
from ortstress.search.hunt import Reproducer
from ortstress.search.rounds import positions_of

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "ortstress"]
ONE_THREAD = {"intra_op_num_threads": 1}
PROFILED = {"enable_profiling": True, "intra_op_num_threads": 1}


def unavailable(reason):
    """Skips, except in CI, where every test must run."""
    (pytest.fail if os.environ.get("ORTSTRESS_TEST_ALL") else pytest.skip)(reason)


def scenario(*threads, model="builtin:mlp", options=ONE_THREAD, top=None, **session):
    """One session, and one actor for each list of steps."""
    actors = {f"t{number}": {"steps": list(steps)} for number, steps in enumerate(threads)}
    return {"sessions": {"main": {"model": model, "options": options, **session}}, "actors": actors, **(top or {})}


def schedule(order, *preemptions):
    return Schedule(tuple(order), tuple(Preemption(thread, step, at or Position()) for thread, step, at in preemptions))


def points_of(lab, subject, thread=0):
    order = sorted(range(len(subject.threads)), key=lambda index: index != thread)
    calls = lab.run(subject, schedule=schedule(order), survey=True).history.calls
    return positions_of(next(call for call in calls if call.thread == thread).sites)


def replays(lab, outcome, times=10):
    """How often the outcome's first symptom comes back, each time in a new process."""
    reproducer = Reproducer(lab.runner, lambda symptom: symptom.key == outcome.symptoms[0].key)
    return reproducer.repeat(outcome.subject, outcome.trial, times, float("inf"), renew=True).rate.hits


def kinds(outcome):
    return sorted({symptom.kind for symptom in outcome.symptoms})


class Lab:
    def __init__(self, python, scratch):
        self.notes = []
        self.runner = Runner(python, scratch, tell=self.notes.append)
        self._preparer = Preparer(self.runner, self.notes.append)

    def prepare(self, data, *settings):
        (variant,) = variants_of(tree_of(data, "test"), Path("test"), [parse_setting(each) for each in settings])
        return self._preparer.prepare(variant)

    def run(self, subject, **changes):
        return self.runner.run(subject, dataclasses.replace(subject.program(), **changes))

    def hunt(self, subject, kind=None, trials=300, strategy="explore", match="", on_outcome=lambda outcome: None):
        """The first outcome with that kind of finding, or with any, within a number of trials."""
        reproducer = Reproducer(
            self.runner, lambda symptom: kind in (None, symptom.kind) and match in symptom.message, on_outcome
        )
        return reproducer.search([subject], strategy, float("inf"), trials=trials).outcome


@dataclass
class Result:
    status: int
    text: str
    out: Path

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    @property
    def findings(self):
        return self.report["findings"]

    def finding(self, kind):
        return next(finding for finding in self.findings if finding["kind"] == kind)

    def case(self, kind):
        return self.out / self.finding(kind)["case"]


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self._count = 0

    def write(self, data, name="scenario.yaml"):
        (self.folder / name).write_text(to_yaml(json.loads(json.dumps(data))))
        return self.folder / name

    def command(self, verb, target, *options):
        self._count += 1
        out = self.folder / f"out{self._count}"
        target = self.write(target, f"scenario{self._count}.yaml") if isinstance(target, dict) else target
        has_out = verb in ("run", "replay") and not any(str(option).startswith("--out") for option in options)
        return [*COMMAND, verb, str(target), *map(str, options), *[f"--out={out}"] * has_out], out

    def __call__(self, verb, target, *options, env=None, **more):
        command, out = self.command(verb, target, *options)
        environment = os.environ | (env or {})
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
            **more,
        )
        _assert_no_failure_of_ours(done.stdout)
        return Result(done.returncode, done.stdout, out)

    def start(self, verb, target, *options, env=None):
        command, out = self.command(verb, target, *options)
        environment = os.environ | (env or {})
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        return process, out


def _assert_no_failure_of_ours(text):
    assert "Traceback" not in text and "ortstress itself failed" not in text, text


def finish(process, out):
    text = process.communicate(timeout=120)[0]
    _assert_no_failure_of_ours(text)
    return Result(process.returncode, text, out)


def trials(count):
    """Options that end a search by count, not by time."""
    return f"--set=search.trials={count}", "--budget=10m"
