"""Per-operation statistics and a call tree, from traces."""

import random
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ortstress.profiling.accumulators import Moments, Reservoir
from ortstress.profiling.config import ProfilingConfig
from ortstress.profiling.device import DeviceTimes, device_times
from ortstress.profiling.trace import KERNEL_SUFFIX, MODEL_RUN, OUTSIDE_RUNS, Event, UnreadableTrace, host_events

# For one operation. A model with free dimensions could otherwise have a row for every request.
_MAX_SHAPES = 32
# Of the call tree. Far deeper than any model nests its subgraphs.
_MAX_DEPTH = 64
# Spans on one thread that still wait for their parent.
_MAX_WAITING = 50_000
_NOT_WORK = ("_fence_before", "_fence_after", *OUTSIDE_RUNS)


class _Arguments(msgspec.Struct, gc=False):
    op_name: str = ""
    output_size: str | int = 0
    mem_in_use_peak: str | int = 0
    input_type_shape: msgspec.Raw = msgspec.Raw()


class _Detailed(Event, gc=False):
    args: _Arguments | None = None
    # Not in the file: filled in from the device's events.
    device_us: float = 0.0


_Span = tuple[_Detailed, list[Any]]


@dataclass
class Operation:
    op_type: str
    sample: Reservoir
    times: Moments = field(default_factory=Moments)
    output_bytes: Moments = field(default_factory=Moments)
    arena_peak_bytes: int = 0
    by_shape: dict[str, Moments] = field(default_factory=dict)
    # Parts of `times`: on a GPU, and in the subgraphs of an If, Loop or Scan.
    device_us: float = 0.0
    subgraph_us: float = 0.0

    @property
    def total_us(self) -> float:
        return self.times.mean * self.times.count

    @property
    def self_us(self) -> float:
        return max(0.0, self.total_us - self.subgraph_us)


@dataclass
class Branch:
    count: int = 0
    total_us: float = 0.0
    self_us: float = 0.0


@dataclass
class Collected:
    """Plain data, so that it can travel between machines."""

    runs: int = 0
    sampled_runs: int = 0
    # Events of operations beyond max_operations.
    overflow: int = 0
    operations: dict[str, Operation] = field(default_factory=dict)
    # By the names on the way down, joined with NUL.
    tree: dict[str, Branch] = field(default_factory=dict)


class Statistics:
    def __init__(self, config: ProfilingConfig, seed: int = 0) -> None:
        self.config = config
        self.collected = Collected()
        self._rng = random.Random(seed)
        self._lock = threading.Lock()

    def add_file(self, path: str | Path) -> None:
        try:
            with self._lock:
                self._add_file(path)
        except (UnreadableTrace, OSError) as error:
            warnings.warn(f"{path} is left out of the statistics: {error}", stacklevel=3)

    def _add_file(self, path: str | Path) -> None:
        """Within a thread ORT writes spans as they end, so children come just before their parent."""
        waiting: dict[int, list[_Span]] = defaultdict(list)
        device = device_times(path)
        for batch in host_events(path, _Detailed):
            for event in batch:
                if event.name.endswith(_NOT_WORK):
                    continue
                if device.of_nodes and (times := device.of_nodes.get(event.name.removesuffix(KERNEL_SUFFIX))):
                    event.device_us = next(times, 0.0)
                stack, children = waiting[event.tid], []
                while stack and _is_inside(stack[-1][0], event):
                    children.append(stack.pop())
                if event.name == MODEL_RUN:
                    self._sample((event, children))
                    continue
                stack.append((event, children))
                if len(stack) > _MAX_WAITING:
                    self._sample_each(stack)
        for stack in waiting.values():
            self._sample_each(stack)
        self._add_unclaimed(device)

    def _add_unclaimed(self, device: DeviceTimes) -> None:
        for (name, op_type), durations in device.unclaimed.items():
            for duration in durations:
                if self._rng.random() < self.config.sampling_rate:
                    self._add_operation(name, _Detailed(args=_Arguments(op_type), device_us=duration), ())

    def _sample_each(self, spans: list[_Span]) -> None:
        while spans:
            self._sample(spans.pop())

    def _sample(self, root: _Span) -> None:
        is_run = root[0].name == MODEL_RUN
        self.collected.runs += is_run
        if self._rng.random() >= self.config.sampling_rate:
            return
        self.collected.sampled_runs += is_run
        pending = [(root, "", 0)]
        while pending:
            (event, children), above, depth = pending.pop()
            name = event.name.removesuffix(KERNEL_SUFFIX)
            if event.cat == "Node":
                self._add_operation(name, event, children)
            if self.config.track_call_hierarchy and depth < _MAX_DEPTH:
                above = f"{above}\0{name}" if depth else name
                own = max(0.0, event.dur - sum(child[0].dur for child in children))
                self._add_branch(above, Branch(1, event.dur, own))
            pending += [(child, above, depth + 1) for child in children]

    def _operation(self, name: str, op_type: str) -> Operation | None:
        operations = self.collected.operations
        if name not in operations and len(operations) < self.config.max_operations:
            operations[name] = Operation(op_type, Reservoir(self.config.reservoir_size))
        return operations.get(name)

    def _add_operation(self, name: str, event: _Detailed, children: Sequence[_Span]) -> None:
        arguments = event.args or _Arguments()
        operation = self._operation(name, arguments.op_name)
        if operation is None:
            self.collected.overflow += 1
            return
        duration = event.dur + event.device_us
        operation.times.add(duration)
        operation.sample.add(duration, self._rng)
        operation.device_us += event.device_us
        for child, _ in children:
            operation.subgraph_us += child.dur
        if self.config.track_allocations:
            operation.output_bytes.add(_bytes(arguments.output_size))
            operation.arena_peak_bytes = max(operation.arena_peak_bytes, _bytes(arguments.mem_in_use_peak))
        if self.config.detailed_timing:
            shape = "".join(bytes(arguments.input_type_shape).decode(errors="replace").split())
            _moments_for(operation, shape).add(duration)

    def _add_branch(self, path: str, more: Branch) -> None:
        tree = self.collected.tree
        # Room for the runs and subgraphs around each operation.
        if path not in tree and len(tree) >= 2 * self.config.max_operations + 2:
            return
        branch = tree.setdefault(path, Branch())
        branch.count += more.count
        branch.total_us += more.total_us
        branch.self_us += more.self_us

    def merge(self, other: Collected) -> None:
        with self._lock:
            self.collected.runs += other.runs
            self.collected.sampled_runs += other.sampled_runs
            self.collected.overflow += other.overflow
            for name, theirs in other.operations.items():
                mine = self._operation(name, theirs.op_type)
                if mine is None:
                    self.collected.overflow += theirs.times.count
                    continue
                mine.times.merge(theirs.times)
                mine.device_us += theirs.device_us
                mine.subgraph_us += theirs.subgraph_us
                mine.sample.merge(theirs.sample, self._rng)
                mine.output_bytes.merge(theirs.output_bytes)
                mine.arena_peak_bytes = max(mine.arena_peak_bytes, theirs.arena_peak_bytes)
                for shape, moments in theirs.by_shape.items():
                    _moments_for(mine, shape).merge(moments)
            for path, branch in other.tree.items():
                self._add_branch(path, branch)

    def summary(self) -> dict[str, Any]:
        """The format is in docs/profiling.md."""
        with self._lock:
            collected = self.collected
            ranked = sorted(collected.operations.items(), key=lambda item: -item[1].total_us)
            whole = sum(operation.self_us for _, operation in ranked) or 1.0
            summary = {
                "runs": collected.runs,
                "sampled_runs": collected.sampled_runs,
                "overflow": collected.overflow,
                "tags": dict(self.config.custom_tags),
                "operations": [self._describe(name, operation, whole) for name, operation in ranked],
                "operator_types": _by_type(collected.operations.values(), whole),
            }
            if self.config.track_call_hierarchy:
                summary["call_tree"] = _nested(collected.tree)
            return summary

    def _describe(self, name: str, operation: Operation, whole: float) -> dict[str, Any]:
        p50, p95, p99 = operation.sample.percentiles(50, 95, 99)
        row: dict[str, Any] = {
            "name": name,
            "op_type": operation.op_type,
            "count": operation.times.count,
            "total_us": operation.total_us,
            "device_us": operation.device_us,
            "share": operation.self_us / whole,
            "mean_us": operation.times.mean,
            "variance_us2": operation.times.variance,
            "p50_us": p50,
            "p95_us": p95,
            "p99_us": p99,
            "samples": len(operation.sample.values),
        }
        if self.config.track_allocations:
            peak = operation.arena_peak_bytes or None
            row["memory"] = {"mean_output_bytes": operation.output_bytes.mean, "arena_peak_bytes": peak}
        if self.config.detailed_timing:
            row["by_input_shape"] = [
                {"inputs": shape, "count": times.count, "mean_us": times.mean, "variance_us2": times.variance}
                for shape, times in operation.by_shape.items()
            ]
        return row


def _by_type(operations: Iterable[Operation], whole: float) -> list[dict[str, Any]]:
    groups: dict[str, list[Operation]] = defaultdict(list)
    for operation in operations:
        groups[operation.op_type].append(operation)
    totals = {op_type: sum(operation.self_us for operation in group) for op_type, group in groups.items()}
    return [
        {
            "op_type": op_type,
            "nodes": len(groups[op_type]),
            "count": sum(operation.times.count for operation in groups[op_type]),
            "total_us": total,
            "share": total / whole,
        }
        for op_type, total in sorted(totals.items(), key=lambda item: -item[1])
    ]


def _is_inside(child: Event, parent: Event) -> bool:
    """With equal starts, a kernel that took no time came before its neighbour; it is not inside it."""
    if parent.cat == "Node" and child.cat == "Node":
        return False
    return child.ts >= parent.ts and child.ts + child.dur <= parent.ts + parent.dur + 1


def _bytes(value: str | int) -> int:
    return int(value) if str(value).isdecimal() and len(str(value)) < 20 else 0


def _moments_for(operation: Operation, shape: str) -> Moments:
    has_room = shape in operation.by_shape or len(operation.by_shape) < _MAX_SHAPES
    return operation.by_shape.setdefault(shape if has_room else "other", Moments())


def _nested(tree: dict[str, Branch]) -> list[dict[str, Any]]:
    roots: list[dict[str, Any]] = []
    children = {"": roots}
    for path, branch in sorted(tree.items(), key=lambda item: (item[0].count("\0"), -item[1].total_us)):
        above, _, name = path.rpartition("\0")
        children[path] = []
        children.get(above, roots).append({"name": name, **vars(branch), "children": children[path]})
    return roots
