"""Checks, sums up and saves the traces of a window. That work is done here, not in the process that serves."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from ortstress.checks.trace_files import check_trace
from ortstress.cli.attach_accelerator import examine_provider_profile
from ortstress.live.target import MAX_NODE_EVENTS, Message
from ortstress.profiling.config import ProfilingConfig
from ortstress.profiling.statistics import Statistics
from ortstress.profiling.trace import KERNEL_SUFFIX, MODEL_RUN, Trace, read_trace


class WindowTraces:
    def __init__(self, out: Path | None, on_node: Callable[[Message], None] | None) -> None:
        self._out = out
        self._on_node = on_node
        # By session, over all processes.
        self.statistics: dict[str, Statistics] = {}

    def take(self, closed: Message) -> None:
        """Completes a `window_closed` message. A load has checked and summed up its traces itself."""
        for described in closed.get("traces", ()):
            if "provider_profile" in described:
                examine_provider_profile(described, closed["failed"] + closed.get("untraced", 0), self._out)
        if closed["detail"] != "detailed":
            return
        if "operations" not in closed:
            whole = Statistics(ProfilingConfig())
            for described in closed["traces"]:
                whole.merge(self._examine(described, closed).collected)
            summary = whole.summary()
            closed |= {key: summary[key] for key in ("operations", "operator_types")}
        for described in closed["traces"]:
            path = described.pop("path")
            if self._out is not None and path:
                described["path"] = str(shutil.move(path, self._out / Path(path).name))

    def _examine(self, described: Message, closed: Message) -> Statistics:
        statistics = Statistics(ProfilingConfig())
        if not described["path"] or not Path(described["path"]).exists():
            described |= {"path": "", "complete": False, "problems": ["ORT wrote no trace: is the disk full?"]}
            return statistics
        trace = read_trace(described["path"])
        problems = [symptom.message for symptom in check_trace(trace)]
        if not trace.problem:
            statistics.add_file(trace.path)
            found = trace.name_ids.count(trace.names.index(MODEL_RUN)) if MODEL_RUN in trace.names else 0
            # A run that failed on the twin may be in the trace too.
            if not described["runs"] <= found <= described["runs"] + closed["failed"] + closed["untraced"]:
                problems.append(f"it holds {found:,} runs, and the window took {described['runs']:,}")
        described |= {"events": len(trace.starts), "complete": not problems, "problems": problems}
        session = described["session"]
        self.statistics.setdefault(session, Statistics(ProfilingConfig())).merge(statistics.collected)
        if self._on_node is not None:
            for _, event in zip(range(MAX_NODE_EVENTS), _node_events(trace, session), strict=False):
                self._on_node(event)
        return statistics


def _node_events(trace: Trace, session: str) -> Iterator[Message]:
    for name_id, duration in zip(trace.name_ids, trace.durations, strict=True):
        name = trace.names[name_id]
        if name.endswith(KERNEL_SUFFIX):
            fields = {"session": session, "name": name.removesuffix(KERNEL_SUFFIX), "us": duration}
            yield {"event": "node", "level": "info", "keyword": "profiling", **fields}
