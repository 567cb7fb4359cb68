"""Gives the time that a GPU spent to the nodes that asked for it. A node's own event holds only its launch."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from ortstress.profiling.trace import KERNEL_SUFFIX, Event, events_of, mentions

# CUDA and ROCm write `Kernel` events, and WebGPU writes `Api` events.
_KERNEL, _API = "Kernel", "Api"


class _Arguments(msgspec.Struct, gc=False):
    op_name: str = ""
    parent_name: str = ""


class _Event(Event, gc=False):
    args: _Arguments | None = None


@dataclass
class DeviceTimes:
    # By node: the microseconds of each of its executions, in the trace's order.
    of_nodes: dict[str, Iterator[float]] = field(default_factory=dict)
    # By name and operator type: kernels whose node the trace does not give.
    unclaimed: dict[tuple[str, str], "array[float]"] = field(default_factory=dict)


def device_times(path: str | Path) -> DeviceTimes:
    if not mentions(path, f'"{_KERNEL}"'.encode(), f'"{_API}"'.encode()):
        return DeviceTimes()
    executions: Counter[str] = Counter()
    kernels: dict[tuple[str, str, str], array[float]] = defaultdict(lambda: array("d"))
    latest_node = ("", "")
    for batch in events_of(path, _Event, ("Node", _KERNEL, _API)):
        for event in batch:
            arguments = event.args or _Arguments()
            if event.cat == "Node":
                if event.name.endswith(KERNEL_SUFFIX):
                    latest_node = event.name.removesuffix(KERNEL_SUFFIX), arguments.op_name
                    executions[latest_node[0]] += 1
            # An `Api` event with a parent is a call into the driver, which the node's own time covers.
            elif event.cat == _KERNEL or not arguments.parent_name:
                node, op_type = _claimant(event, arguments, latest_node)
                # A node's kernels stay in one sequence, whatever their names.
                kernels[node, "" if node in executions else event.name, op_type].append(event.dur)
    return _assign(kernels, executions)


def _claimant(event: _Event, arguments: _Arguments, latest_node: tuple[str, str]) -> tuple[str, str]:
    """The node that an event seems to belong to, and its operator type."""
    if arguments.parent_name:
        return arguments.parent_name.removesuffix(KERNEL_SUFFIX), arguments.op_name
    if event.cat == _KERNEL:
        # Older releases name no parent, but put a kernel right after its node.
        return latest_node if latest_node[1] == arguments.op_name else ("", arguments.op_name)
    if event.name.count("&") >= 2:
        node, op_type, _program = event.name.rsplit("&", 2)
        return node, op_type
    return event.name, arguments.op_name


def _assign(kernels: dict[tuple[str, str, str], "array[float]"], executions: Counter[str]) -> DeviceTimes:
    totals: dict[str, list[float]] = {}
    times = DeviceTimes()
    for (node, name, op_type), durations in kernels.items():
        if node not in executions:
            times.unclaimed.setdefault((name, op_type or "device"), array("d")).extend(durations)
            continue
        # Exact if each execution launches as many kernels as the others. The sum is exact in any case.
        each = totals.setdefault(node, [0.0] * executions[node])
        for number, duration in enumerate(durations):
            each[number * len(each) // len(durations)] += duration
    times.of_nodes = {node: iter(each) for node, each in totals.items()}
    return times
