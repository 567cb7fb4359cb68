"""Sends a run's search to a Dask scheduler, and counts the news as if the trials had run here."""

import functools
import io
import operator
import pkgutil
import socket
import time
import uuid
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ortstress.campaign.search import Search
from ortstress.cases.packing import Packer
from ortstress.cluster.messages import Job, News
from ortstress.engine.outcome import Outcome
from ortstress.engine.runtime import Runtime
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Interrupted
from ortstress.errors import CannotRun
from ortstress.model.scratch import scratch_folder
from ortstress.scenario.sources import to_yaml

# A scheduler that is up answers at once.
_CONNECT_SECONDS = 10
# A task may first have to install its ORT release.
_SET_UP_SECONDS = 600
# Long enough for a trial under way to end, even as a hang.
_WIND_DOWN_SECONDS = 15
# Well under the time between a task's news.
_POLL_SECONDS = 0.05
# A scheduler unpickles what is submitted, and may lack ortstress. So this goes by name, for a worker to look up.
_TASK = "ortstress.cluster.task:search_share"


class ClusterSearch:
    def __init__(self, address: str, runtime: Runtime, tasks: int | None = None) -> None:
        """With `tasks`, that many go to any free Dask workers. Without, every worker thread gets one."""
        try:
            import distributed
        except ImportError as error:
            raise CannotRun("--cluster needs Dask. Install ortstress with the extra dask.") from error
        self._dask = distributed
        self._address = address
        self._runtime = runtime
        self._tasks = tasks

    def search(self, subjects: Sequence[Subject], search: Search) -> None:
        try:
            # A plain connection first: Dask takes long to give up, and noisily.
            socket.create_connection(self._dask.comm.get_address_host_port(self._address), _CONNECT_SECONDS).close()
            client = self._dask.Client(self._address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CannotRun(f"no Dask scheduler answers at {self._address}: {error}") from error
        with client:
            try:
                client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
            except TimeoutError as error:
                raise CannotRun(f"the Dask scheduler at {self._address} has no workers. Start some.") from error
            runtime, labels = self._runtime, [subject.variant.label for subject in subjects]
            homes: list[list[str] | None] = [None] * (self._tasks or 0)
            if not homes:
                homes = [[worker] for worker, threads in client.nthreads().items() for _ in range(threads)]
            tasks, name = len(homes), f"ortstress-{uuid.uuid4().hex}"
            version, longest = subjects[0].build.version, search.settings.most_seconds + _WIND_DOWN_SECONDS
            job = Job(name, labels, tasks, search.settings.trials, runtime.ort, runtime.chosen_python, version, longest)
            queue, stop = self._dask.Queue(name, client=client), self._dask.Event(name, client=client)
            archive = client.scatter(_archive(subjects), broadcast=not self._tasks, hash=False)
            encoded, futures = msgspec.json.encode(job), []
            try:
                for task, home in enumerate(homes):
                    submit = functools.partial(client.submit, pure=False, workers=home, allow_other_workers=bool(home))
                    futures.append(submit(operator.call, submit(pkgutil.resolve_name, _TASK), encoded, archive, task))
                _Collector(search, subjects, queue, stop, futures).collect()
            finally:
                if client.status == "running":
                    stop.set()
                    self._dask.Event(job.abandoned, client=client).set()


class _Collector:
    def __init__(self, search: Search, subjects: Sequence[Subject], queue: Any, stop: Any, futures: list[Any]) -> None:
        self._search = search
        self._subjects = {subject.variant.label: subject for subject in subjects}
        self._queue = queue
        self._stop = stop
        self._futures = futures
        self._started: set[int] = set()
        self._finished: set[int] = set()
        self._problem = ""

    def collect(self) -> None:
        search, deadline, stopping = self._search, time.monotonic() + _SET_UP_SECONDS, False
        while True:
            all_done = all(future.status in ("finished", "error", "cancelled") for future in self._futures)
            for encoded in self._queue.get(batch=True):
                self._take(msgspec.json.decode(encoded, type=News))
            if search.is_interrupted():
                raise Interrupted
            if all_done or time.monotonic() > deadline:
                break
            if self._started and not stopping and search.is_over():
                self._stop.set()
                deadline, stopping = time.monotonic() + _WIND_DOWN_SECONDS, True
            elif self._started and not stopping:
                deadline = float("inf")
            time.sleep(_POLL_SECONDS)
        errors = [future.exception() for future in self._futures if future.status == "error"]
        if not self._started:
            reason = self._problem or (repr(errors[0]) if errors else "no task started")
            raise CannotRun(f"the cluster ran nothing: {reason}. Each Dask worker needs this ortstress installed.")
        if len(self._finished) < len(self._futures) or self._problem:
            search.lost_a_share()
        lacking = [error for error in errors if isinstance(error, ImportError)]
        if lacking:
            search.note(f"A share was not searched: {lacking[0]}. Each Dask worker needs this ortstress installed.")
        if len(self._finished) + len(lacking) < len(self._futures):
            search.note("A Dask worker was lost. Its findings up to then are kept; its share was not finished.")

    def _take(self, news: News) -> None:
        search = self._search
        if news.is_first:
            if not self._started:
                search.first_trial_begins()
            elif news.task in self._started:
                search.note("A Dask worker was lost. Its findings up to then are kept, and its share began again.")
            self._started.add(news.task)
        search.counted(news.counts, news.statistics)
        for failure in news.failures:
            outcome = Outcome(self._subjects[failure.label], failure.trial, failure.history, failure.symptoms)
            search.failed(outcome, failure.strategy)
        if news.problem:
            self._problem = news.problem
            search.note(f"A Dask task gave up: {news.problem}")
        if news.is_last:
            self._finished.add(news.task)


def _archive(subjects: Sequence[Subject]) -> bytes:
    packed, packer = io.BytesIO(), Packer()
    with scratch_folder() as scratch, zipfile.ZipFile(packed, "w") as archive:
        for number, subject in enumerate(subjects):
            folder = Path(scratch) / str(number)
            folder.mkdir()
            (folder / "scenario.yaml").write_text(to_yaml(packer.pack(subject, folder)), encoding="utf-8")
        for path in Path(scratch).rglob("*"):
            archive.write(path, path.relative_to(scratch))
    return packed.getvalue()
