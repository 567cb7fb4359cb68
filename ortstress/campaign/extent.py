"""How far the search went: through every schedule within its bound, or through a sample of them."""

from collections.abc import Sequence

from ortstress.campaign.counts import Counts
from ortstress.engine.results import Extent
from ortstress.engine.subject import Subject
from ortstress.search.explored import Exhaustion
from ortstress.text import listed


def is_complete(subject: Subject, counts: Counts) -> bool:
    """Never after a loss of control, in whichever trial."""
    label = subject.variant.label
    return counts.explored.exhaustion.get(label, Exhaustion()).is_complete and label not in counts.trials_with_lapses


def extent_of(subjects: Sequence[Subject], counts: Counts, seconds: float) -> Extent:
    results = list(counts.explored.exhaustion.values())
    extent = Extent(seconds_left=round(counts.explored.trials_left * seconds / max(1, counts.trials), 1))
    if subjects and all(is_complete(subject, counts) for subject in subjects):
        extent.complete, extent.schedules = True, sum(result.schedules for result in results)
        extent.preemptions = min(subject.variant.scenario.search.preemptions for subject in subjects)
        extent.assumes = _assumptions(sorted({name for result in results for name in result.libraries}))
    else:
        extent.schedules, extent.preemptions = counts.total("controlled_trials"), counts.most_preemptions
        extent.reason = next((result.doubt for result in results if result.doubt), "")
        if not extent.reason and not all(result.is_finished for result in results):
            extent.reason = "there are more of them than the search got through"
    return extent


def _assumptions(libraries: Sequence[str]) -> list[str]:
    called = listed([*libraries, "Python's own library"])
    return [
        f"Each call into {called} was taken as one step, up to where it waits.",
        "Such a call was taken to change only what it is given, arrays that the threads share, and its own state.",
    ]
