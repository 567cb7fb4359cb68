"""One Dask task. ORT runs in our own child processes, so its crash is a finding and never a dead Dask worker."""

import contextlib
import dataclasses
import functools
import io
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import distributed
import msgspec

from ortstress.campaign.counts import Counts
from ortstress.campaign.lanes import proven_replays
from ortstress.cases.record import read_inputs
from ortstress.cluster.messages import Failure, Job, News
from ortstress.engine.prepare import Preparer
from ortstress.engine.runner import Observers, Runner
from ortstress.engine.runtime import choose_runtime
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Interrupted
from ortstress.errors import OrtStressError, explain_failure
from ortstress.model.scratch import scratch_folder
from ortstress.profiling.statistics import Statistics
from ortstress.scenario.sources import read_variants
from ortstress.search.portfolio import Portfolio, make_searchers

# Often enough for the progress bar, and for a stop to be heard soon.
_NEWS_SECONDS = 0.3


def search_share(encoded: bytes, archive: bytes, task: int) -> None:
    job = msgspec.json.decode(encoded, type=Job)
    queue, stop = distributed.Queue(job.name), distributed.Event(job.name)

    def send(news: News) -> None:
        queue.put(msgspec.json.encode(news))

    if stop.is_set():
        return  # Dask began it late, or again, and the search is over
    try:
        with contextlib.suppress(Interrupted), scratch_folder() as scratch, _mirror_of(job.abandoned) as abandoned:
            zipfile.ZipFile(io.BytesIO(archive)).extractall(Path(scratch) / "variants")
            _search_with_matching_ort(job, task, Path(scratch), send, stop.is_set, abandoned)
    except (OrtStressError, OSError, MemoryError) as error:
        send(News(task, is_last=True, problem=explain_failure(error)))


@contextlib.contextmanager
def _mirror_of(name: str) -> Iterator[threading.Event]:
    """Follows a Dask event, which is too slow to ask as often as a runner does."""
    remote, local = distributed.Event(name, client=distributed.get_client()), threading.Event()

    def follow() -> None:
        try:
            while not local.wait(_NEWS_SECONDS) and not remote.is_set():
                pass
        finally:  # a scheduler that is gone listens no more either
            local.set()

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield local
    finally:
        local.set()


def _search_with_matching_ort(
    job: Job,
    task: int,
    scratch: Path,
    send: Callable[[News], None],
    is_stopped: Callable[[], bool],
    abandoned: threading.Event,
) -> None:
    for ort, python in ((job.ort, job.python), (job.version, None)):
        with Runner(choose_runtime(ort, python, print).python, scratch, abandoned) as runner:
            preparer, subjects = Preparer(runner, print), []
            for number, label in enumerate(job.labels):
                folder = scratch / "variants" / str(number)
                variant = dataclasses.replace(read_variants(folder / "scenario.yaml")[0], label=label)
                subjects.append(preparer.prepare(variant, read_inputs(folder, variant)))
            if subjects[0].build.version == job.version:
                return _search(job, task, runner, subjects, send, is_stopped)
    send(News(task, is_last=True, problem=f"it does not have ORT {job.version}"))


def _search(
    job: Job,
    task: int,
    runner: Runner,
    subjects: list[Subject],
    send: Callable[[News], None],
    is_stopped: Callable[[], bool],
) -> None:
    config = subjects[0].variant.profiling
    statistics = Statistics(config, task) if config.active else None
    searchers = make_searchers(subjects, None, job.tasks, job.trials)[task :: job.tasks]
    deadline, sent_at = time.monotonic() + job.longest_seconds, time.monotonic()
    send(News(task, is_first=True))
    counts, portfolio = Counts(), Portfolio(searchers, subjects[0].variant.scenario.search.ends_with_plan)
    for strategy, outcome in portfolio.outcomes(functools.partial(runner.run_some, observers=Observers(statistics))):
        counts.add(outcome, strategy, proven_replays(outcome))
        if outcome.symptoms or time.monotonic() - sent_at > _NEWS_SECONDS:
            failure = Failure(outcome.subject.variant.label, strategy, outcome.trial, outcome.history, outcome.symptoms)
            send(News(task, counts, [failure] if outcome.symptoms else []))
            counts, sent_at = Counts(), time.monotonic()
            if is_stopped() or sent_at > deadline:
                break
    counts.explored = portfolio.explored
    send(News(task, counts, is_last=True, statistics=statistics.collected if statistics else None))
