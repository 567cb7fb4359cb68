"""A run in this process, on the worker that `race` keeps, with its report files."""

import functools
import importlib
from pathlib import Path
from typing import Any, get_args

from ortstress.campaign.advice import Caller
from ortstress.campaign.events import Bus
from ortstress.campaign.run import Run
from ortstress.campaign.tally import Tally
from ortstress.campaign.verdict import Policy
from ortstress.cases.templating import compile_all
from ortstress.cases.writer import CaseWriter
from ortstress.engine.results import Report
from ortstress.engine.warm import WarmWorker
from ortstress.errors import BadInput
from ortstress.report.files import ReportFiles
from ortstress.scenario.schema import Kind
from ortstress.scenario.sources import tree_of, variants_of

_SOURCE = "race"


def run_in_process(
    worker: WarmWorker, scenario: dict[str, Any], out: Path, caller: Caller, keeps_report: bool
) -> Report:
    """It stops at the first finding. Only a failure's report is written, unless `keeps_report`."""
    scenario["search"]["stop_at"] = list(get_args(Kind))
    _get_ready_to_report()
    tally = Tally(Bus(), CaseWriter(out, worker.runtime), Policy(caller=caller), saves_at_once=False)
    worker.runner.stop.clear()
    worker.runner.tell = tally.note
    try:
        run = Run(variants_of(tree_of(scenario, _SOURCE), Path.cwd() / _SOURCE, []), tally, is_brief=True)
        run.perform([worker.runner])
    except BadInput as error:
        # The place in the scenario means nothing to someone who never saw it.
        raise BadInput(str(error).split(": ", 2)[-1] if str(error).startswith(_SOURCE) else str(error)) from None
    except BaseException:
        worker.runner.close()  # its worker may be in the middle of a trial
        raise
    finally:
        worker.note_use(tally.subjects)
    finished = run.conclude()
    if finished.report.verdict == "fail" or keeps_report:
        ReportFiles(out)(finished)
    return finished.report


@functools.cache
def _get_ready_to_report() -> None:
    """The first race has time for this, since its worker is still importing ORT."""
    importlib.import_module("ortstress.cases.columns")
    compile_all("ortstress.report")
