"""Which of a model's subgraphs an input runs. Every other node runs whatever the input is."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from ortstress.engine.setup.references import Attempt, ReferenceMaker
from ortstress.model.serial import SerialRequest
from ortstress.scenario.model_copies import Branch, with_marked_branches

# As `with_marked_branches` names them. One pass finds all, where a search for each would take a pass each.
_MARKER = re.compile(r"ortstress_branch_\d+_")


class Branches:
    def __init__(self, references: ReferenceMaker) -> None:
        self._references = references
        self._run_by: dict[str, set[Branch] | None] = {}

    @functools.cached_property
    def _marked(self) -> tuple[Path, list[Branch]]:
        return with_marked_branches(self._references.model, self._references.asker.folder / "marked")

    def missed_by(self, attempts: Sequence[Attempt]) -> list[Branch] | None:
        """None if that cannot be measured."""
        model = self._references.model
        if not model.control_flow:
            return []
        if model.is_ort_format:
            return None
        missed = self._marked[1]
        for attempt in attempts:
            if attempt.is_accepted and missed:
                run = self._measure(attempt)
                if run is None:
                    return None
                missed = [branch for branch in missed if branch not in run]
        return missed

    def _measure(self, attempt: Attempt) -> set[Branch] | None:
        if attempt.digest not in self._run_by:
            (path, branches), plan = self._marked, attempt.plan
            # An optimiser would remove the markers, whose outputs nothing reads.
            options = plan.options | {"graph_optimization_level": "ORT_DISABLE_ALL"}
            outputs = tuple(plan.output_types)
            marked = dataclasses.replace(plan, model=str(path), options=options, uncompared=outputs, unchecked=outputs)
            observation = self._references.asker.ask(
                marked, SerialRequest((0,), profiled=True), self._references.hang_limits
            )
            trace = observation.trace_text()
            markers = set(_MARKER.findall(trace))
            run = {branch for branch in branches if branch.marker in markers}
            self._run_by[attempt.digest] = None if observation.has_failed or not trace else run
        return self._run_by[attempt.digest]
