"""Whole runs and stored cases, for the tests of campaigns, cases and reports."""

import resource
import shutil
import sys
from pathlib import Path

from ortstress.campaign.events import Bus
from ortstress.campaign.run import Run
from ortstress.campaign.tally import Tally
from ortstress.cases.writer import CaseWriter
from ortstress.engine.runtime import Runtime
from ortstress.scenario.sources import tree_of, variants_of
from support.lab import PROFILED, ROOT, scenario

RACE = scenario(["run", "run"], ["end_profiling"], options=PROFILED)
FIND = "--strategy=explore", "--set=search.stop_at=run_error", "--budget=60s"
STORED = ROOT / "tests/released/stored"


def stored_case(folder):
    """A copy of a controlled case, to damage."""
    return shutil.copytree(STORED / "controlled/cases/run_error-1", folder / "case")


def variants_from(data):
    return variants_of(tree_of(data, "test"), Path("test"))


def run_here(lab, data, out=None, listeners=()):
    """A whole run in this process, on the lab's warm worker. Returns its report."""
    cases = CaseWriter(out, Runtime(sys.executable)) if out else None
    run = Run(variants_from(data), Tally(Bus(listeners), cases))
    run.perform([lab.runner])
    finished = run.conclude()
    run.tally.bus.emit(finished)
    return finished.report


def limited(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))
