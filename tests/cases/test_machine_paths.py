import os
from pathlib import Path

import pytest

from ortstress.cases.machine_paths import MachinePaths, short_path


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "the homes/marguerite"
    (home / "env/bin").mkdir(parents=True)
    (home / "env/pyvenv.cfg").touch()
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('File "{home}/shop/app/a.py", line 3', 'File "code/app/a.py", line 3'),
        ("{home}/env/lib/python3.11/site-packages/onnxruntime/x.so+0x12", ".../onnxruntime/x.so+0x12"),
        ("cannot open {home}/shopping/list.", "cannot open .../list."),
        ("in {home}", "in ~"),
        ("/scratch/jobs-marguerite/7/x.bin", "/scratch/jobs-$USER/7/x.bin"),
        (f"  {os.__file__}+0x1f", "  .../os.py+0x1f"),
        ("node /encoder/layer.0/Add, at /onnxruntime_src/core/a.cc:7", None),
        ("/proc/self/maps and 3/4", None),
    ],
)
def test_a_path_of_this_machine_goes_and_what_only_looks_like_one_stays(home, text, shown):
    paths = MachinePaths(str(home / "env/bin/python"), {home / "shop": "code"})
    assert paths.without_paths(text.format(home=home)) == (shown or text)


def test_a_command_starts_from_the_working_directory_or_the_home_folder(home, monkeypatch):
    monkeypatch.chdir(home / "env")
    paths = [home / "env/out", home / "out", Path("/srv/out"), Path("-out")]
    assert list(map(short_path, paths)) == ["out", "~/out", "/srv/out", "./-out"]
