import os
import sys
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest

from ortstress.engine.runtime import choose_gpu_runtime, choose_runtime
from ortstress.errors import Unavailable


@pytest.mark.releases
def test_two_runs_at_once_build_one_environment(tmp_path, monkeypatch, release):
    release("1.20.1")
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path))
    told = []
    with ThreadPoolExecutor(2) as pool:
        pythons = set(pool.map(lambda _: choose_runtime("1.20.1", None, told.append).python, range(2)))
    assert len(told) == len(pythons) == 1 and os.path.exists(pythons.pop())


def test_no_network_is_a_clear_message(cli):
    offline = {"ORTSTRESS_CACHE": str(cli.folder / "cache"), "UV_OFFLINE": "1", "UV_CACHE_DIR": str(cli.folder / "uv")}
    result = cli("run", "race", "--ort=1.20.1", env=offline)
    assert result.status == 3 and "out of reach" in result.text
    assert not (cli.folder / "cache/ort-1.20.1").exists()


def test_an_interpreter_without_ort_is_named_and_left_untouched(cli):
    venv.create(cli.folder / "bare")
    before = sorted((cli.folder / "bare").rglob("*"))
    result = cli("run", "race", "--python=bare")
    assert (
        result.status == 3 and "cannot import what a worker needs" in result.text and sys.executable not in result.text
    )
    assert sorted((cli.folder / "bare").rglob("*")) == before


def test_a_cuda_case_never_installs_the_cpu_wheel():
    with pytest.raises(Unavailable, match=r"onnxruntime-gpu\[cuda,cudnn\]==1\.0\.0"):
        choose_gpu_runtime("1.0", seen_on="1.25.0")
