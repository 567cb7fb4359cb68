"""A Run that gives the CPU arena's free memory back."""

from ortstress.model.contract import always_promised
from ortstress.workers.steps import run

REPRO = {"python": run.REPRO["python"]}
breach = always_promised
perform = run.run_once
