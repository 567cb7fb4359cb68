"""One Dask task. ORT runs in our own child processes, so its crash is a finding and never a dead Dask worker."""

import dataclasses
import functools
import io
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import distributed
import msgspec

from ortstress.campaign.events import Bus
from ortstress.campaign.supervisor import explain_failure, scratch_folder
from ortstress.campaign.tally import Tally
from ortstress.cases.record import read_inputs
from ortstress.cluster.messages import Failure, Job, News
from ortstress.engine.prepare import Preparer
from ortstress.engine.runner import Observers, Runner
from ortstress.engine.runtime import choose_runtime
from ortstress.engine.subject import Subject
from ortstress.errors import OrtStressError
from ortstress.profiling.statistics import Statistics
from ortstress.scenario.sources import read_variants
from ortstress.search.portfolio import Portfolio, make_searchers

_NEWS_SECONDS = 0.3


def search_share(encoded: bytes, archive: bytes, task: int) -> None:
    job = msgspec.json.decode(encoded, type=Job)
    queue, stop = distributed.Queue(job.name), distributed.Event(job.name)

    def send(news: News) -> None:
        queue.put(msgspec.json.encode(news))

    try:
        with scratch_folder() as scratch:
            if not stop.is_set():
                zipfile.ZipFile(io.BytesIO(archive)).extractall(Path(scratch) / "variants")
                _search_with_matching_ort(job, task, Path(scratch), send, stop.is_set)
                return
        send(News(task, is_last=True))
    except (OrtStressError, OSError) as error:
        send(News(task, is_last=True, problem=explain_failure(error)))


def _search_with_matching_ort(
    job: Job, task: int, scratch: Path, send: Callable[[News], None], is_stopped: Callable[[], bool]
) -> None:
    for ort, python in ((job.ort, job.python), (job.version, None)):
        with Runner(choose_runtime(ort, python, print).python, scratch) as runner:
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
    tally = _new_tally(subjects)
    portfolio = Portfolio(searchers)
    for strategy, outcome in portfolio.outcomes(functools.partial(runner.run_some, observers=Observers(statistics))):
        tally.count(dataclasses.replace(outcome, symptoms=[]), strategy)
        if outcome.symptoms or time.monotonic() - sent_at > _NEWS_SECONDS:
            failure = Failure(outcome.subject.variant.label, strategy, outcome.trial, outcome.history, outcome.symptoms)
            send(_news(task, tally, [failure] if outcome.symptoms else []))
            tally, sent_at = _new_tally(subjects), time.monotonic()
            if is_stopped() or sent_at > deadline:
                break
    last = _news(task, tally, [])
    last.is_last, last.statistics = True, statistics.collected if statistics else None
    last.explored = portfolio.explored
    send(last)


def _new_tally(subjects: list[Subject]) -> Tally:
    tally = Tally(Bus())
    tally.begin(subjects)
    return tally


def _news(task: int, tally: Tally, failures: list[Failure]) -> News:
    report = tally.conclude()
    return News(task, report.variants, report.coverage.trials_by_strategy, list(tally.paths), failures)
