"""What a session of a wrapped program is."""

import os
from typing import Any

import onnxruntime

from ortstress.live.target import Message
from ortstress.live.wrap.watched import Watched
from ortstress.profiling.twins import SETTINGS
from ortstress.profiling.windows import Session


def state_of(watched: Watched, session: Session) -> Message:
    options, model = session.get_session_options(), watched.twins and watched.twins.model
    state = {
        "pid": os.getpid(),
        "session": watched.name,
        "ort": onnxruntime.__version__,
        "model": session._model_path,
        "inputs": [_describe(each) for each in session.get_inputs()],
        "outputs": [_describe(each) for each in session.get_outputs()],
        "options": {name: _plain(getattr(options, name)) for name in ("enable_profiling", *SETTINGS)},
        "config": dict(watched.calls_of("add_session_config_entry")),
        "custom_ops": watched.custom_ops,
        "providers": list(session.get_providers()),
        "provider_options": session.get_provider_options(),
    }
    if model:
        state |= {"model_bytes": model.size, "model_has_changed": not model.is_unchanged}
        if isinstance(model.source, str):
            state["model"] = model.source
    return state


def _describe(value: Any) -> Message:
    return {"name": value.name, "type": value.type, "shape": value.shape}


def _plain(value: Any) -> Any:
    return getattr(value, "name", value)
