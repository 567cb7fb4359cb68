"""What trials show of graph lanes: their latency, and the replays that a trace proves."""

import numpy as np

from ortstress.checks.shapes import REPLAY, recorded_runs
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import StreamResult
from ortstress.engine.streams import Streams
from ortstress.model.trial import Mode


def proven_replays(outcome: Outcome) -> int:
    history = outcome.history
    if not outcome.subject.has_lanes or history.wall_offset is None:
        return 0
    proven = 0
    for window in history.windows:
        if window.path in outcome.traces:
            since = (history.begin + history.wall_offset - window.clock) / 1000
            runs = recorded_runs(outcome.traces[window.path])
            proven += sum(run.shape == REPLAY and run.at >= since for run in runs)
    return proven


class LaneTimes:
    def __init__(self) -> None:
        self._by_variant: dict[str, Streams] = {}

    def add(self, outcome: Outcome) -> None:
        # Under a schedule the times are the scheduler's, and a load measures its own.
        if not outcome.subject.has_lanes or outcome.trial.mode in (Mode.CONTROLLED, Mode.LOAD):
            return
        streams = self._by_variant.setdefault(outcome.subject.variant.label, Streams())
        launched = [call for call in outcome.history.calls if call.launched and not call.error]
        for index, thread in enumerate(outcome.trial.threads):
            calls = [call for call in launched if call.thread == index]
            for uncaptured in {call.uncaptured for call in calls}:
                times = [call.end - call.launched for call in calls if call.uncaptured == uncaptured]
                streams.add(thread.name, not uncaptured, np.array(times))

    def results(self) -> list[StreamResult]:
        return [row for label, streams in self._by_variant.items() for row in streams.results(label)]
