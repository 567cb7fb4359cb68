"""Reads the profile that QNN's provider writes: one record a line, with fields between commas."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

LEVEL_KEY, PATH_KEY = "profiling_level", "profiling_file_path"
_HEADER = "Msg Timestamp,Message,Time,Unit of Measurement,Timing Source,Event Level,Event Identifier"
# A node's name may hold commas, and the value of a record that is no measurement may be any text.
_FIELDS = r"\d+,(?P<kind>[A-Z_]+),(?P<value>[^,]*),(?P<unit>[A-Z]+),[A-Z]+,(?:ROOT|SUB-EVENT),"
_RECORD = re.compile(f"{_FIELDS}(?P<name>.+)")
_ANOTHER_RECORD = re.compile(f"{_FIELDS}|Msg Timestamp,")
_NODE_SUFFIX = re.compile(r"(?::OpId_\d+| OpId_\d+)? \((?:cycles|us)\)$")
_ON_ACCELERATOR = "Accelerator (execute) time"


@dataclass
class QnnProfile:
    """An execution is one run of one graph. A model is several graphs where nodes between them fell back."""

    executions: int = 0
    # For each execution that states it.
    accelerator_us: list[int] = field(default_factory=list)
    # By QNN's name for the node: how often it was recorded, and its cycles in all.
    node_records: Counter[str] = field(default_factory=Counter)
    node_cycles: Counter[str] = field(default_factory=Counter)
    # The first line that is no whole record.
    torn: str = ""

    def problem_with(self, least_runs: int, most_runs: int, graphs: int) -> str:
        """Empty if every run is there once and whole. Each run executes each of the graphs once."""
        runs = f"{least_runs:,}" if least_runs == most_runs else f"{least_runs:,} to {most_runs:,}"
        if not least_runs * graphs <= self.executions <= most_runs * graphs:
            each = f" of {graphs} graphs each" if graphs > 1 else ""
            return f"it holds {self.executions:,} executions, for {runs} runs{each}"
        # Two graphs may each have a node of one name.
        for name, count in self.node_records.items():
            if least_runs == most_runs and (not least_runs or count % least_runs):
                return f"it holds {count:,} records of the node {node_name(name)}, for {runs} runs"
        return ""


def node_name(identifier: str) -> str:
    return _NODE_SUFFIX.sub("", identifier)


def read_profile(path: str | Path) -> QnnProfile:
    """A file that is missing is an empty profile."""
    profile = QnnProfile()
    if not Path(path).exists():
        return profile
    with open(path, encoding="utf-8", errors="replace", newline="\n") as file:
        for line in file:
            text = line.rstrip("\r\n")
            record = _RECORD.fullmatch(text)
            if record and line.endswith("\n") and not _ANOTHER_RECORD.search(record["name"]):
                _add(profile, record)
            elif text != _HEADER:
                profile.torn = profile.torn or repr(text[:200])
    return profile


def _add(profile: QnnProfile, record: re.Match[str]) -> None:
    kind, unit, name = record["kind"], record["unit"], record["name"]
    value = int(record["value"]) if record["value"].isdecimal() else 0
    profile.executions += kind == "EXECUTE"
    if name == _ON_ACCELERATOR and unit == "US":
        profile.accelerator_us.append(value)
    if kind == "NODE":
        profile.node_records[name] += 1
        profile.node_cycles[name] += value if unit == "CYCLES" else 0


def remove_profile(path: str | Path) -> None:
    """QNN writes a binary log beside it. It starts both anew at its next run."""
    Path(path).unlink(missing_ok=True)
    Path(path).with_name(f"{Path(path).stem}_qnn.log").unlink(missing_ok=True)
