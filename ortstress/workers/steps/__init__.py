"""One file for each row of model/steps.py, with the three parts of `StepCode`.

Every call owns its inputs and options, and drops them at once.
"""

import functools
import importlib
from typing import TYPE_CHECKING, Any, Protocol, cast

from ortstress.model.contract import Breach
from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.steps import STEPS
from ortstress.model.trial import Trial

if TYPE_CHECKING:
    from ortstress.workers.actor import Actor


class StepCode(Protocol):
    # The step as lines of repro.py, by API. An API that is left out has no repro.py with this step.
    # The lines can use session, feed, options, name, number, settings, and the template's functions.
    REPRO: dict[str, str]

    def perform(self, actor: "Actor", action: Any, call: Call) -> None:
        """Does the step in a worker, and notes in `call` what came of it."""

    def breach(self, plan: Plan, trial: Trial) -> Breach | None:
        """How a trial that has this step leaves ORT's promises by it, if it does."""


@functools.cache
def code_of(kind: str) -> StepCode:
    return cast(StepCode, importlib.import_module(f"{__name__}.{kind}"))


def import_steps() -> None:
    """Before any trial, since an import inside one would take locks that no schedule names."""
    for kind in STEPS:
        code_of(kind)
