"""A report's verdict, gaps and coverage as flat properties, for our JUnit file and for pytest's."""

import json
from collections.abc import Mapping
from typing import Any

from ortstress.text import one_line


def properties_of(report: Mapping[str, Any]) -> dict[str, str]:
    """Takes the report as report.json has it."""
    # output.py knows our JUnit file by its first two.
    properties = {"verdict": report["verdict"], "gaps": len(report["gaps"]), "trials": report["trials"]}
    properties |= {f"gap.{number}.{gap['kind']}": gap["message"] for number, gap in enumerate(report["gaps"], 1)}
    for section in ("coverage", "search"):
        for name, value in (report.get(section) or {}).items():
            if isinstance(value, dict):
                properties |= {f"{section}.{name}.{part}": figure for part, figure in value.items()}
            else:
                properties[f"{section}.{name}"] = json.dumps(value)
    return {name: one_line(value) for name, value in properties.items()}
