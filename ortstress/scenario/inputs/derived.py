"""Makes another request out of a real one, while keeping it the kind of thing that the model expects."""

import numpy as np

from ortstress.model.tensors import STRING, Array, Value
from ortstress.scenario.inputs.conversion import is_whole
from ortstress.scenario.model_info import TensorInfo

# A tensor of whole numbers that is this short is more likely a shape or a list of axes than data.
_SETTINGS_SIZE = 8


def is_data(value: Value, info: TensorInfo) -> bool:
    """Whether changing it is unlikely to change what the other inputs mean."""
    if not isinstance(value, np.ndarray):
        return value is not None
    if info.element_type != STRING and is_whole(info.element_type):
        return value.size > _SETTINGS_SIZE or bool(info.usage.table_rows)
    return True


def varied(value: Value, kind: int, random: np.random.Generator) -> Value:
    if isinstance(value, list):
        return [varied(item, kind, random) for item in value]
    if isinstance(value, dict):
        return dict(zip(value, varied(np.array(list(value.values())), kind, random).tolist(), strict=True))
    if value is None or not value.size:
        return value
    if kind == STRING or is_whole(kind):
        return _rotated(value, random)
    # Zeros stay, which often switch something off. So do signs, and the largest magnitude is never passed.
    wide = value.astype(np.complex128 if value.dtype.kind == "c" else np.float64)
    with np.errstate(all="ignore"):
        wide *= random.uniform(0.5, 1, value.shape)
        return wide.astype(value.dtype)


def _rotated(array: Array, random: np.random.Generator) -> Array:
    """Whole numbers and words are valid only as they are, so they only change places, along the longest axis."""
    if array.size < 2:
        return array
    axis = int(np.argmax(array.shape))
    return np.roll(array, random.integers(1, array.shape[axis]), axis)
