"""The search of a run, on local workers or elsewhere, until its plan is done or its budget is spent."""

import functools
import threading
from collections.abc import Sequence
from typing import Protocol

from ortstress.campaign.advice import Ending
from ortstress.campaign.counts import Counts
from ortstress.campaign.overtime import Overtime
from ortstress.campaign.supervisor import on_threads
from ortstress.campaign.tally import Tally
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Gap
from ortstress.engine.runner import Observers, Runner
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Interrupted
from ortstress.model.trial import Trial
from ortstress.profiling.statistics import Collected, Statistics
from ortstress.scenario.schema import LONGEST_SEARCH
from ortstress.scenario.schema import Search as Settings
from ortstress.search.portfolio import Portfolio, make_searchers

# The search leaves this much of the budget for shrinking and explaining each finding,
_SECONDS_PER_FINDING = 3.0
# but no more than this share of it, since other faults may still be there to find.
_MOST_OF_BUDGET = 0.4


class Remote(Protocol):
    def search(self, subjects: Sequence[Subject], search: "Search") -> None:
        """Runs the trials somewhere else, and tells `search` of them until it is over. Blocks."""


class Search:
    def __init__(self, tally: Tally, settings: Settings, stop: threading.Event, statistics: Statistics | None) -> None:
        self.settings = settings
        self._tally = tally
        self._stop = stop
        self._statistics = statistics
        self._has_lost_a_share = False
        # Whether a trial was cut short that might have ended in a finding.
        self._was_undecided = False

    def is_over(self) -> bool:
        return self._is_found() or self._is_out_of_time()

    def _is_found(self) -> bool:
        return any(entry.finding.kind in self.settings.stop_at for entry in self._tally.entries.values())

    def _gives_up_its_plan(self) -> bool:
        """Once the verdict is sure, other faults are not worth a long wait."""
        return self.settings.ends_with_plan and any(not entry.finding.known for entry in self._tally.entries.values())

    def _is_out_of_time(self) -> bool:
        budget = self.settings.usual_seconds if self._gives_up_its_plan() else self._tally.allowed_seconds
        reserve = min(_MOST_OF_BUDGET * budget, _SECONDS_PER_FINDING * len(self._tally.entries))
        return self._tally.seconds >= budget - reserve

    def conclude(self) -> None:
        """Once it has come to an end of its own, here or elsewhere."""
        self._tally.ending = self._ending()
        if self._tally.ending is Ending.BUDGET and self.settings.budget is None:
            problem = f"The search had more to do after {LONGEST_SEARCH / 60:.0f} minutes, its default budget."
            self._tally.add_gap(Gap("search_unfinished", f"{problem} {self._tally.advice().more_time}"))
        if self._was_undecided:
            advice = self._tally.advice()
            remedy = advice.more_trials if self._is_found() else advice.more_time
            problem = "When the search ended, a trial was cut short that might yet have proved a hang or a leak."
            self._tally.add_gap(Gap("trial_cut_short", f"{problem} {remedy}"))

    def _ending(self) -> Ending:
        if self._is_found():
            return Ending.FINDING
        if not (self._tally.has_more_to_try or self._has_lost_a_share):
            return Ending.EXHAUSTED
        if self._is_out_of_time():
            return Ending.FINDING if self._gives_up_its_plan() else Ending.BUDGET
        return Ending.SHARE_LOST if self._has_lost_a_share else Ending.TRIALS

    def locally(self, subjects: Sequence[Subject], observers: dict[Runner, Observers]) -> None:
        searchers = make_searchers(subjects, None, len(observers), self.settings.trials)
        portfolio = Portfolio(searchers, self.settings.ends_with_plan)
        if self.settings.ends_with_plan:
            self._tally.trials_left = lambda: portfolio.trials_left
        overtime = Overtime(self.is_over, self._stop)
        turns = [functools.partial(self._take_turns, portfolio, overtime, *each) for each in observers.items()]
        try:
            with overtime.watching():
                on_threads(self._stop, turns)
        finally:
            self._tally.add_counts(Counts(explored=portfolio.explored))
        self._was_undecided = overtime.was_undecided
        if overtime.has_cut and not overtime.was_undecided:
            self._tally.note("A long trial was still running when the search ended, and was cut short.")

    def _take_turns(self, portfolio: Portfolio, overtime: Overtime, runner: Runner, observers: Observers) -> None:
        def run_some(subject: Subject, trials: Sequence[Trial]) -> list[Outcome]:
            with overtime.timing(trials, runner.journal_of(subject, trials[0])):
                return runner.run_some(subject, trials, observers)

        try:
            for strategy, outcome in portfolio.outcomes(run_some):
                self._tally.count(outcome, strategy)
                if self.is_over():
                    return
        except Interrupted:
            if not overtime.has_cut:
                raise
            runner.close()

    # The rest is for a Remote.

    def is_interrupted(self) -> bool:
        return self._stop.is_set()

    def first_trial_begins(self) -> None:
        """Remote set-up is outside the budget too."""
        self._tally.start_clock()

    def counted(self, counts: Counts, statistics: Collected | None = None) -> None:
        self._tally.add_counts(counts)
        if statistics is not None and self._statistics is not None:
            self._statistics.merge(statistics)

    def failed(self, outcome: Outcome, strategy: str) -> None:
        self._tally.sight(outcome, strategy)

    def lost_a_share(self) -> None:
        self._has_lost_a_share = True

    def note(self, text: str) -> None:
        self._tally.note(text)
