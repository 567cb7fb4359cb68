"""Writes the table of ORT's C API that `ortstress exec` wraps, from ORT's own header.

For a newer ORT: python build_support/ort_calls.py PATH/onnxruntime_c_api.h
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).parents[1] / "ortstress/scheduler/core/linux/program/ort_calls.h"
# As in linux/program/table.c, which has one form of wrapper for each.
_FEW_ARGUMENTS, _MOST_ARGUMENTS = 6, 12
_OLDEST_MINOR = 16
# The environment is counted, so its address says nothing about its life. A status is never shared.
_UNTRACKED = {"Env", "Status"}
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_MEMBER = re.compile(r"\(\s*\*\s*(\w+)\s*\)\s*\((.*)\)", re.DOTALL)
_HANDLE = re.compile(r"\s*(?:const\s+)?(?:struct\s+)?Ort(\w+)\s*\*\s*(?:const\s+)?\w*\s*")


class Function(NamedTuple):
    name: str
    parameters: list[str]
    # The minor version of ORT that added it.
    since: int


def functions_in(header: Path) -> list[Function]:
    text = subprocess.run(["cc", "-E", "-P", "-C", header], capture_output=True, text=True, check=True).stdout

    def version_only(comment: re.Match[str]) -> str:
        return "".join(f"@{minor}@" for minor in re.findall(r"\\since Version 1\.(\d+)", comment[0]))

    body = _COMMENT.sub(version_only, text).partition("struct OrtApi {")[2].partition("};")[0]
    functions: list[Function] = []
    for member in body.split(";")[:-1]:
        found = _MEMBER.search(re.sub(r"__attribute__\s*\(\(.*?\)\)+", "", member))
        if found is None or re.search(r"\b(float|double)\s+\w+\s*[,)]", found[0]):
            sys.exit(f"this member of OrtApi needs a new form of wrapper: {member.strip()}")
        # The table only grows at its end, so a function with no version is as new as the one before it.
        since = max([functions[-1].since if functions else 0, *map(int, re.findall(r"@(\d+)@", member))])
        functions.append(Function(found[1], found[2].split(","), since))
    return functions


def table_of(functions: list[Function]) -> str:
    released = {each.name.removeprefix("Release") for each in functions if each.name.startswith("Release")} - _UNTRACKED
    rows = []
    for name, parameters, since in functions:
        if len(parameters) > _MOST_ARGUMENTS:
            sys.exit(f"{name} has more than {_MOST_ARGUMENTS} arguments, and needs a new form of wrapper")
        types = [_HANDLE.fullmatch(each) for each in parameters]
        handles = sum(1 << place for place, each in enumerate(types) if each and each[1] in released)
        form = "FEW" if len(parameters) <= _FEW_ARGUMENTS else "MANY"
        rows.append(f"CALL({name}, {max(since, _OLDEST_MINOR)}, {form}, {handles})")
    lines = [""]
    for row in rows:
        if len(lines[-1]) + len(row) >= 120:
            lines.append("")
        lines[-1] = f"{lines[-1]} {row}".lstrip()
    title = [
        "// Written by build_support/ort_calls.py. Each function of OrtApi in order: its name, the first minor version",
        "// that has it, its form of wrapper, and a bit for each argument that is an object which can be released.",
        "// clang-format off",
    ]
    return "\n".join([*title, *lines, ""])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    TABLE.write_text(table_of(functions_in(Path(sys.argv[1]))))
