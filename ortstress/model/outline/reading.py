"""Opens a model of either format."""

import io
import os

from ortstress.model.outline.onnx_format import OnnxReader
from ortstress.model.outline.ort_format import OrtReader, is_ort_header
from ortstress.model.outline.parts import Outline


def read_outline(source: str | os.PathLike[str] | bytes) -> Outline | None:
    """None if it is no model. A file is read and not mapped, since one that shrank would kill the process."""
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        reader = OrtReader(file) if is_ort_header(file.read(8)) else OnnxReader(file)
        try:
            return reader.outline()
        except (ValueError, OverflowError, RecursionError):
            return None
