"""What release 0.1.0 stored still opens whole. Never edit this file, or stored/, to fit a change."""

import json
from pathlib import Path

import msgspec
import pytest

from ortstress.engine.results import Report

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("controlled", "run_error"),
        pytest.param("free", "trace_invalid", marks=pytest.mark.releases),
        ("load", "threshold"),
    ],
)
def test_a_stored_case_replays(cli, name, kind):
    result = cli("replay", STORED / name / "cases" / f"{kind}-1", "--times=1", "--budget=3m")
    assert (result.status, result.findings[0]["kind"]) == (1, kind), result.text
    assert result.findings[0]["replay"] == {"hits": 1, "tries": 1}


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["controlled", "free", "load"])
def test_a_stored_report_opens_with_every_field(name):
    stored = (STORED / name / "report.json").read_bytes()
    report = msgspec.json.decode(stored, type=Report)
    assert holds(json.loads(msgspec.json.encode(report)), json.loads(stored))
