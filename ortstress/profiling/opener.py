"""Makes a library user's InferenceSession and its profiled twins."""

import threading
from typing import Any

from ortstress.errors import CannotRun
from ortstress.profiling.windows import Session

_SETTINGS = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "enable_profiling",
    "execution_mode",
    "execution_order",
    "graph_optimization_level",
    "inter_op_num_threads",
    "intra_op_num_threads",
    "log_severity_level",
    "log_verbosity_level",
    "logid",
    "optimized_model_filepath",
    "profile_file_prefix",
    "use_deterministic_compute",
)
# SessionOptions cannot be copied whole, so the caller's object is borrowed, by one thread at a time.
_borrowing = threading.Lock()


class UserOpener:
    def __init__(self, model: Any, options: Any, arguments: dict[str, Any]) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise CannotRun("ProfiledSession needs ONNX Runtime: pip install onnxruntime") from error
        self._session_type = onnxruntime.InferenceSession
        self._model = model
        self._options = options or onnxruntime.SessionOptions()
        self._arguments = {"enable_fallback": 0, **arguments}
        with _borrowing:
            self._settings = self._read_settings()

    @property
    def initial_prefix(self) -> str | None:
        return self._settings["profile_file_prefix"] if self._settings["enable_profiling"] else None

    def __call__(self, prefix: str | None) -> Session:
        profiling = {"enable_profiling": prefix is not None, "profile_file_prefix": prefix or ""}
        with _borrowing:
            current = self._read_settings()
            self._write_settings(self._settings | profiling)
            try:
                session = self._session_type(self._model, self._options, **self._arguments)
            finally:
                self._write_settings(current)
        # A fallback would rebuild the session behind the guard's back, and lose its trace.
        session.disable_fallback()
        return session

    def _read_settings(self) -> dict[str, Any]:
        return {name: getattr(self._options, name) for name in _SETTINGS}

    def _write_settings(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            setattr(self._options, name, value)
