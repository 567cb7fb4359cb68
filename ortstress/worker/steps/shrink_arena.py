"""A Run that gives the CPU arena's free memory back."""

from ortstress.data.contract import always_promised
from ortstress.worker.steps import run

REPRO = {"python": run.REPRO["python"]}
breach = always_promised
perform = run.run_once
