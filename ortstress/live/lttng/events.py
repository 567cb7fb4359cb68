"""The provider's events. Its C declarations are written from this table."""

from dataclasses import dataclass

from ortstress.live.sink import ERROR, FATAL, INFO, VERBOSE, WARNING

Fields = dict[str, type[int] | type[str]]


@dataclass(frozen=True)
class Tracepoint:
    level: int
    # Under which `attach` hears the same. There are none for what the tracer itself finds out.
    keywords: tuple[str, ...]
    fields: Fields


def _texts(*names: str) -> Fields:
    return dict.fromkeys(names, str)


def _numbers(*names: str) -> Fields:
    return dict.fromkeys(names, int)


_STATE = (
    _texts("session", "model", "providers", "ort")
    | _numbers("intra_op_num_threads", "inter_op_num_threads")
    | _texts("options", "config", "provider_options")
)
_RUN = _texts("session", "actor") | _numbers("tid", "began_ns", "duration_ns")
_NODE = _texts("session", "name", "operator", "provider") | _numbers("tid", "offset_ns", "duration_ns")
_FINDING = _texts("kind", "message", "case")
_ORT_LINE = _texts("session", "run_tag", "where", "message")

# By ORT's log level.
ORT_LINES = ("ort_verbose", "ort_info", "ort_warning", "ort_error", "ort_fatal")
TRACEPOINTS = {
    "session_state": Tracepoint(INFO, ("session",), _STATE),
    "session_created": Tracepoint(INFO, ("session",), _texts("session", "providers")),
    "session_dropped": Tracepoint(INFO, ("session",), _texts("session")),
    "run": Tracepoint(VERBOSE, ("run",), _RUN),
    "run_failed": Tracepoint(ERROR, (), _RUN | _texts("error")),
    "node": Tracepoint(VERBOSE, (), _NODE),
    "window_opened": Tracepoint(INFO, (), _numbers("max_events")),
    "window_closed": Tracepoint(INFO, (), _numbers("runs", "untraced", "nodes", "full")),
    "not_traced": Tracepoint(WARNING, (), _texts("session", "reason")),
    "dropped": Tracepoint(WARNING, (), _numbers("runs")),
    "note": Tracepoint(WARNING, ("logs",), _texts("text")),
    # The rest come from a run of ortstress only.
    "started": Tracepoint(INFO, ("session",), _texts("name", "ort", "variants")),
    "load_started": Tracepoint(INFO, ("session",), _texts("variant", "sessions")),
    "step": Tracepoint(VERBOSE, ("session", "profiling"), _texts("kind", "session") | _numbers("duration_ns")),
    "window_checked": Tracepoint(INFO, ("profiling",), _texts("session") | _numbers("events")),
    "trial": Tracepoint(VERBOSE, ("run",), _numbers("number") | _texts("strategy", "variant", "digest", "findings")),
    "finding": Tracepoint(ERROR, ("run",), _FINDING),
    "known_finding": Tracepoint(WARNING, ("run",), _FINDING | _texts("known")),
    "explained": Tracepoint(INFO, ("run",), _texts("kind", "case", "replay", "needs")),
    "finished": Tracepoint(INFO, ("run",), _texts("verdict", "reason") | _numbers("trials", "runs")),
    **{ORT_LINES[level]: Tracepoint(level, ("logs",), _ORT_LINE) for level in range(FATAL + 1)},
}
