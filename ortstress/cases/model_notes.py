"""Exporters note in a model where each node was made, with full paths. ORT runs none of that."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortstress.model.files import replace_file
from ortstress.scenario.model import load_model
from ortstress.scenario.model_ort import is_ort_format


def change_notes(path: Path, change: Callable[[str], str]) -> None:
    """Changes every doc string and metadata value, and keeps the file's mode."""
    if is_ort_format(path):
        return
    model, mode = load_model(path), path.stat().st_mode
    _change_in(model, change)
    replace_file(path, model.SerializeToString())
    path.chmod(mode)


def _change_in(message: Any, change: Callable[[str], str]) -> None:
    for field, value in message.ListFields():
        if field.name == "doc_string":
            message.doc_string = change(value)
        elif field.name == "metadata_props":
            for entry in value:
                entry.value = change(entry.value)
        elif field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _change_in(inner, change)
