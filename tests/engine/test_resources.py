import os
from types import SimpleNamespace

import psutil
import pytest

from ortstress.checks.evidence import Symptom
from ortstress.engine.resources import rule_out_shortage
from ortstress.errors import CannotRun
from ortstress.model.plan import GraphPlan, Plan, ProcessPlan, SessionPlan
from ortstress.model.providers import CPU, CUDA

REFUSED = "Failed to allocate memory for requested buffer of size {}"


@pytest.fixture(autouse=True)
def memory_to_spare(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9, total=10))


def judge(message, folder, **session):
    plan = Plan(ProcessPlan(), {"main": SessionPlan("main", "", "", 1, {}, {}, **session)})
    return rule_out_shortage([Symptom("run_error", "", message)], "", folder, os.getpid(), plan)


@pytest.mark.parametrize(
    "message",
    [
        REFUSED.format(1 << 30),
        "Out of memory allocating 512 bytes",
        "CUBLAS failure 3: the resource allocation failed",
        "CUBLAS failure 1: the library was not initialized ; GPU=0 ; expr=cublasCreate(&cublas_handle_);",
        "CUDNN failure 4003: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_a_failed_allocation_on_a_gpu_is_a_shortage(tmp_path, message):
    with pytest.raises(CannotRun, match="GPU ran out of memory"):
        judge(message, tmp_path, provider=CUDA)


@pytest.mark.parametrize("status", ["1: the library was not initialized", "13: the function failed to launch"])
def test_another_failure_of_cublas_stays_a_finding(tmp_path, status):
    assert judge(f"CUBLAS failure {status} ; expr=cublasGemmHelper(handle)", tmp_path, provider=CUDA) is None


@pytest.mark.parametrize(
    ("size", "session"),
    [
        (1 << 30, {"provider": CPU}),
        (1 << 60, {"provider": CUDA}),
        (512, {"provider": CUDA, "graph": GraphPlan(racing_captures=True)}),
    ],
    ids=["the host has room", "a corrupted size", "refused during a capture"],
)
def test_a_failed_allocation_that_no_shortage_explains_stays_a_finding(tmp_path, size, session):
    assert judge(REFUSED.format(size), tmp_path, **session) is None
