"""The worker that all calls of `race` in one process share."""

import atexit
import contextlib
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ortstress.engine.runtime import choose_runtime
from ortstress.engine.worker import Worker
from ortstress.model.plan import ProcessPlan
from ortstress.model.scratch import scratch_folder

if TYPE_CHECKING:
    from ortstress.engine.subject import Subject

# A worker keeps each race's serial results and sessions.
_MOST_RACES = 20


class WarmWorker:
    def __init__(self, ort: str | None, python: str | None) -> None:
        self.runtime = choose_runtime(ort, python, print)
        self._cleanup = contextlib.ExitStack()
        scratch = Path(self._cleanup.enter_context(scratch_folder()))
        stop = threading.Event()
        worker = Worker(
            self.runtime.python, ProcessPlan(), scratch, stop, is_template=True, imports=["ortstress.targets.host"]
        )
        # Only now, since this takes as long as the worker's own imports.
        from ortstress.engine.runner import Runner

        self.runner = self._cleanup.enter_context(Runner(self.runtime.python, scratch, stop))
        self.runner.adopt_template(worker)
        self._harnesses = scratch / "race"
        self._harnesses.mkdir()
        self._numbers = itertools.count(1)
        self._races = 0
        # The user's files that the worker has read, each as it was then.
        self._sources: dict[str, tuple[int, int] | None] = {}

    @contextlib.contextmanager
    def new_harness_file(self) -> Iterator[Path]:
        """All lie in one folder, since the worker is kept only while the folders of the user's code stay the same."""
        if self._races >= _MOST_RACES or any(_state_of(file) != state for file, state in self._sources.items()):
            self.runner.renew_all()
            self._races, self._sources = 0, {}
        try:
            yield self._harnesses / f"race_harness_{next(self._numbers)}.py"
        finally:
            for file in self._harnesses.iterdir():
                file.unlink()

    def note_use(self, subjects: Sequence["Subject"]) -> None:
        self._races += 1 if subjects and not any(subject.is_large for subject in subjects) else _MOST_RACES
        for inventory in filter(None, (subject.inventory for subject in subjects)):
            files = [
                file for file in [*inventory.sources, *inventory.libraries] if Path(file).parent != self._harnesses
            ]
            self._sources |= {file: _state_of(file) for file in files}

    def close(self) -> None:
        self._cleanup.close()


def _state_of(file: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(file)
        return status.st_mtime_ns, status.st_size
    return None


_in_use = threading.Lock()
# At most one, by all that it was started with.
_kept: dict[object, WarmWorker] = {}
os.register_at_fork(after_in_child=_kept.clear)


@atexit.register
def _close_kept() -> None:
    while _kept:
        _kept.popitem()[1].close()


@contextlib.contextmanager
def warm_worker(ort: str | None, python: str | None) -> Iterator[WarmWorker]:
    """A test may have changed the environment, and the worker must then see that."""
    environment = sorted(each for each in os.environ.items() if each[0] != "PYTEST_CURRENT_TEST")
    key = ort, python, tuple(environment)
    with _in_use:
        if key not in _kept:
            _close_kept()
            _kept[key] = WarmWorker(ort, python)
        yield _kept[key]
