import tempfile
from pathlib import Path

import pytest

from ortstress.cases.modes import mode_for


@pytest.mark.parametrize(
    ("outer", "inner", "file", "fresh", "mode"),
    [
        (0o755, 0o755, 0o644, 0o755, 0o755),
        (0o777, 0o777, 0o666, 0o775, 0o755),
        (0o755, 0o755, 0o644, 0o700, 0o700),
        (0o755, 0o755, 0o600, 0o755, 0o700),
        (0o755, 0o755, 0o640, 0o755, 0o750),
        (0o755, 0o700, 0o644, 0o755, 0o700),
        (0o755, 0o711, 0o644, 0o755, 0o700),
        (0o711, 0o755, 0o644, 0o755, 0o755),
        (0o750, 0o755, 0o644, 0o755, 0o750),
    ],
)
def test_a_case_is_open_only_to_those_who_could_read_its_source(outer, inner, file, fresh, mode):
    # pytest's own folders are closed to others, which would decide every row.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        top = Path(name)
        (top / "data").mkdir()
        (top / "case").mkdir()
        (top / "data/source").touch()
        for path, each in (("data/source", file), ("data", inner), ("case", fresh), (".", outer)):
            (top / path).chmod(each)
        assert mode_for([top / "data/source"], top / "case") == mode
