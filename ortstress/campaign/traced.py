"""A run of ortstress as an LTTng provider. The supervisor speaks for its workers, whose threads must stay their own."""

import contextlib
from collections.abc import Iterator

from ortstress.campaign.attached import AttachedRun
from ortstress.campaign.events import Event, Listener, TrialFinished
from ortstress.live.lttng.provider import Provider
from ortstress.live.lttng.tracer import Tracer
from ortstress.live.sink import KEYWORDS


class RunTracer(Tracer):
    keywords = KEYWORDS

    def __init__(self, provider: Provider, run: AttachedRun) -> None:
        super().__init__(provider, run)
        self._run = run

    def can_open_window(self) -> bool:
        return self._run.is_loading

    def has_run_lately(self) -> bool:
        return self._run.is_loading

    def __call__(self, event: Event) -> None:
        """A load's runs come through the hub, and a search's only with their trial."""
        if not (isinstance(event, TrialFinished) and event.outcome.load is None and self.enabled):
            return
        outcome = event.outcome
        # An audit's runs are not the user's, and are counted nowhere.
        calls = [call for call in outcome.history.calls if call.traits.runs and call.end and not outcome.trial.audit]
        for call in calls:
            values = {"session": call.session, "tid": call.tid, "began_ns": call.begin, "error": call.error}
            values |= {"actor": outcome.trial.threads[call.thread].name, "duration_ns": call.end - call.begin}
            self.tell_run(values)
        # The leak check keeps no record of its runs.
        if outcome.runs > len(calls) and "run" in self.enabled:
            self.tell("dropped", {"runs": outcome.runs - len(calls)})


@contextlib.contextmanager
def tracing(provider: Provider | None, run: AttachedRun) -> Iterator[list[Listener]]:
    """Gives the listeners to add to the run's bus."""
    if provider is None:
        yield []
        return
    tracer = RunTracer(provider, run)
    tracer.start()
    try:
        yield [tracer]
    finally:
        tracer.stop()
