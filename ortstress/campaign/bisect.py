"""`ortstress bisect`: the release in which a fault came or went."""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ortstress.campaign.replay import same_fault
from ortstress.cases.record import OpenedCase
from ortstress.checks.evidence import Symptom
from ortstress.engine.prepare import Preparer
from ortstress.engine.results import Rate
from ortstress.engine.runner import Runner
from ortstress.engine.runtime import choose_runtime, releases_between, version_key
from ortstress.engine.subject import Subject
from ortstress.errors import BadInput, CannotRun, OrtStressError
from ortstress.model.scratch import scratch_folder
from ortstress.scenario.variant import Variant
from ortstress.search.hunt import Catch, Reproducer, narrowed_to

# A release that has failed this often has the fault, and its rate is known well enough for the confidence.
_ENOUGH_HITS = 5
# A search's first trials only watch, so no release is called clean before each strategy has had a turn,
_LEAST_TRIALS = 20
# unless even that takes this long.
_MOST_EXTRA_SECONDS = 60


@dataclass
class Verdict:
    kind: str
    # Neighbours in release order, with the change between them.
    older: str
    newer: str
    fixed: bool
    # The chance that no release called clean only hid the fault.
    confidence: float
    rates: dict[str, Rate]
    untestable: list[str] = field(default_factory=list)


class Bisection:
    def __init__(self, target: OpenedCase | Sequence[Variant], seconds: float, tell: Callable[[str], None]) -> None:
        self._target = target
        self._seconds = seconds
        self._tell = tell
        self._rates: dict[str, Rate] = {}
        self._kind = target.record.finding.kind if isinstance(target, OpenedCase) else ""

    def between(self, good: str, bad: str) -> Verdict:
        if good == bad:
            raise BadInput("--good and --bad name the same release.")
        if not self._fails(bad):
            raise CannotRun(
                f"--bad {bad} did not fail in {self._rates[bad].tries} trials. Raise --budget, or check it."
            )
        if self._fails(good):
            raise CannotRun(f"--good {good} fails too ({self._rates[good]} trials). Choose a release further away.")
        fixed = version_key(bad) < version_key(good)
        releases, untestable = releases_between(good, bad), []
        while len(releases) > 2:
            middle = len(releases) // 2
            try:
                like_the_oldest = self._fails(releases[middle]) == fixed
            except OrtStressError as error:
                self._tell(f"{releases[middle]}: skipped: {str(error).splitlines()[0]}")
                untestable.append(releases.pop(middle))
                continue
            releases = releases[middle:] if like_the_oldest else releases[: middle + 1]
        older, newer = releases
        between = [each for each in untestable if version_key(older) < version_key(each) < version_key(newer)]
        return Verdict(self._kind, older, newer, fixed, confidence(list(self._rates.values())), self._rates, between)

    def _is_target_fault(self, symptom: Symptom) -> bool:
        if isinstance(self._target, OpenedCase):
            return same_fault(self._target, exactly=False)(symptom)
        # A scenario's fault is the first that the bad release shows.
        self._kind = self._kind or symptom.kind
        return symptom.kind == self._kind

    def _search(self, reproducer: Reproducer, subjects: Sequence[Subject], strategy: str | None) -> Catch:
        catch = reproducer.search(subjects, strategy, self._seconds, _ENOUGH_HITS)
        least = _LEAST_TRIALS * len(subjects)
        if catch.rate.hits or catch.rate.tries >= least:
            return catch
        return reproducer.search(subjects, strategy, _MOST_EXTRA_SECONDS, _ENOUGH_HITS, least)

    def _fails(self, version: str) -> bool:
        python, target = choose_runtime(version, None, self._tell).python, self._target
        with scratch_folder() as scratch, Runner(python, Path(scratch), threading.Event()) as runner:
            preparer, reproducer = Preparer(runner, self._tell), Reproducer(runner, self._is_target_fault)
            if not isinstance(target, OpenedCase):
                catch = self._search(reproducer, [preparer.prepare(variant) for variant in target], None)
            elif target.record.trial.schedule and target.record.trial.schedule.preemptions:
                subject = narrowed_to(target.prepare(runner, self._tell), target.record.trial)
                catch = self._search(reproducer, [subject], "auto")
            else:
                catch = reproducer.repeat(
                    target.prepare(runner, self._tell), target.record.trial, sys.maxsize, self._seconds, _ENOUGH_HITS
                )
        self._rates[version] = rate = catch.rate
        result = f"{self._kind} in {rate}" if rate.hits else f"clean in {rate.tries}"
        self._tell(f"{version}: {result} trials")
        return rate.hits > 0


def confidence(rates: Sequence[Rate]) -> float:
    """Supposes that a release which hid the fault has it as rarely as the rarest release that showed it.

    That rate is itself uncertain, so the chance of a miss is averaged over its Beta posterior.
    """
    rarest = min((rate for rate in rates if rate.hits), key=lambda rate: rate.hits / rate.tries)
    hits, misses = rarest.hits, rarest.tries - rarest.hits + 1

    def chance_to_hide(tries: int) -> float:
        log = math.lgamma
        return math.exp(log(misses + tries) - log(misses) + log(hits + misses) - log(hits + misses + tries))

    return math.prod(1 - chance_to_hide(rate.tries) for rate in rates if not rate.hits)
