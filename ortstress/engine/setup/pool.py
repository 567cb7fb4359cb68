"""What a session's own thread pools do with its inputs: whether they work, and what that does to the answers."""

import dataclasses
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ortstress.engine.setup.asking import Observation
from ortstress.engine.setup.references import ReferenceMaker
from ortstress.engine.setup.rounding import node_at_fault
from ortstress.model.plan import SERIAL_OPTIONS, SessionPlan
from ortstress.model.serial import SerialRequest
from ortstress.model.tensors import Value, digest_of

_KERNEL = re.compile(r'"name"\s*:\s*"(.*?)_kernel_time"')
# ORT's profiler lists the size of the blocks of each loop that a kernel gave to the pool.
_SPLIT = re.compile(r'"block_size"\s*:\s*\[\s*\d')
_THREAD = re.compile(r'"tid"\s*:\s*(\d+)')
# An answer is steady if this many new sessions give the same bytes, in each of so many runs.
_STEADY_SESSIONS = 3
_STEADY_RUNS = 3


@dataclass(frozen=True)
class Work:
    """What one profiled request showed."""

    kernels: int
    # Those that shared their work out among the intra-op pool.
    split: int
    threads: int
    # The longest of the calling thread's runs.
    cpu_seconds: float
    has_died: bool

    @classmethod
    def of(cls, observation: Observation) -> "Work":
        text = observation.trace_text()
        _, *pieces = _KERNEL.split(text)
        events = list(zip(pieces[::2], pieces[1::2], strict=True))
        split = {name for name, rest in events if _SPLIT.search(rest)}
        seconds = max((run.cpu_seconds for run in observation.runs), default=0.0)
        kernels, threads = {name for name, _ in events}, set(_THREAD.findall(text))
        return cls(len(kernels), len(split), len(threads), seconds, observation.ending is not None)


@dataclass(frozen=True)
class PoolVerdict:
    is_used: bool
    # Outputs that the pool steadily rounds otherwise, by more than the tolerance.
    rounded: tuple[str, ...] = ()
    fault: Observation | None = None
    # One run of each input, if they were right.
    runs: Observation | None = None


class Pool:
    def __init__(self, references: ReferenceMaker, plan: SessionPlan, global_pool: tuple[int, int] | None) -> None:
        self._references = references
        self._asker = references.asker.with_global_pool(global_pool)
        serial = {key: value for key, value in references.plan.options.items() if key not in SERIAL_OPTIONS}
        self._options = serial | {key: value for key, value in plan.options.items() if key in SERIAL_OPTIONS}
        self.splits_kernels = (global_pool[0] if global_pool else plan.options.get("intra_op_num_threads")) != 1
        self._work: dict[str, Work | None] = {}
        self._verdicts: dict[str, PoolVerdict] = {}

    def _ask(self, serial: SessionPlan, request: SerialRequest) -> Observation:
        return self._asker.ask(
            dataclasses.replace(serial, options=self._options), request, self._references.hang_limits
        )

    def work_on(self, values: list[Value]) -> Work | None:
        """None if the model does not take these."""
        digest = digest_of(values)
        if digest not in self._work:
            plan = self._references.plan_for(values)
            observation = self._ask(plan, SerialRequest((0,), profiled=True))
            self._work[digest] = None if observation.error else Work.of(observation)
            self._references.discard(plan)
        return self._work[digest]

    def verdict(self, serial: SessionPlan) -> PoolVerdict:
        """For a plan whose references hold on one thread."""
        key = repr(serial)
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(serial)
        return self._verdicts[key]

    def _judge(self, serial: SessionPlan) -> PoolVerdict:
        observation = self._ask(serial, SerialRequest(tuple(range(serial.input_count)), profiled=True))
        if observation.answer.refusal:
            return PoolVerdict(False)
        work = Work.of(observation)
        is_used = work.split > 0 or work.threads > 1
        if observation.has_failed:
            return PoolVerdict(is_used, fault=observation)
        wrong = [run.input for run in observation.runs if run.mismatch]
        if not all(self._is_steady(serial, number, observation) for number in wrong):
            return PoolVerdict(is_used, fault=observation)
        if wrong and node_at_fault(self._references, serial, wrong[0], self._ask):
            return PoolVerdict(is_used, fault=observation)
        for number in wrong:
            self._accept(serial, number)
        return PoolVerdict(is_used, tuple(sorted(observation.differing)), runs=observation)

    def _is_steady(self, serial: SessionPlan, number: int, first: Observation) -> bool:
        """A race does not lose the same updates every time."""
        compared = [index for index, name in enumerate(serial.output_types) if name not in serial.uncompared]
        seen = first.runs[number]
        if not seen.differing or not set(seen.differing).isdisjoint(serial.uncompared):
            return False
        for _ in range(_STEADY_SESSIONS):
            again = self._ask(serial, SerialRequest((number,) * _STEADY_RUNS, str(self._candidate(number))))
            if again.has_failed or any(run.digests[n] != seen.digests[n] for run in again.runs for n in compared):
                return False
        return True

    def _candidate(self, number: int) -> Path:
        return self._asker.folder / f"candidate-{number}.npz"

    def _accept(self, serial: SessionPlan, number: int) -> None:
        name = f"pooled-{number}-{len(list(Path(serial.folder).glob('pooled-*')))}.npz"
        shutil.move(self._candidate(number), Path(serial.folder) / name)
