"""Asks the ORT under test what it can run, in a process of its own that may crash."""

import contextlib
import os
import pickle
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from ortstress.errors import CannotRun
from ortstress.scenario.corpus.example import Attempt, Kernel, Value

_SCRIPT = Path(__file__).parent.parent / "workers" / "probe.py"


class Probe:
    def __init__(self, python: str, scratch: Path) -> None:
        # -P: the script's folder has modules with the names of others. -B: nothing is written beside ORT.
        self._command = [python, "-P", "-B", str(_SCRIPT), str(scratch)]
        self.version, self.kernels = self._start()

    def attempt(self, model: bytes, feeds: Mapping[str, Value]) -> Attempt:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            pickle.dump((model, {name: _packed(value) for name, value in feeds.items()}), self._process.stdin)
            self._process.stdin.flush()
            return Attempt(**pickle.load(self._process.stdout))
        except (EOFError, BrokenPipeError):
            self.close()
            status = self._process.returncode
            self._start()
            return Attempt(refusal=f"one plain run ended the process, with status {status}")

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self) -> tuple[str, list[Kernel]]:
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        assert self._process.stdout is not None
        try:
            version, kernels = pickle.load(self._process.stdout)
        except EOFError:
            self.close()
            raise CannotRun(f"{self._command[0]} cannot load ONNX Runtime. `ortstress doctor` says why.") from None
        return version, [Kernel(*kernel) for kernel in kernels]


def _packed(value: Value) -> Any:
    if isinstance(value, np.ndarray):
        array = value.astype(str) if value.dtype == object else value
        return array.dtype.str, array.shape, array.tobytes()
    if isinstance(value, list):
        return [_packed(item) for item in value]
    return value
