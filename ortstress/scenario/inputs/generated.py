"""Makes up the values of one input, from its type and the scenario's hints."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from ortstress.model.tensors import RAW_BITS, STRING, Array
from ortstress.scenario import limits
from ortstress.scenario.inputs.conversion import convert, dtype_of, is_narrow, is_whole, type_name
from ortstress.scenario.inputs.unfit import Unfit
from ortstress.scenario.model_info import TensorInfo
from ortstress.scenario.reader import FALSE, TRUE
from ortstress.scenario.schema import Input


@dataclass(frozen=True)
class Style:
    """The range of values for inputs of which nothing is known. The upper ends are excluded."""

    floats: tuple[float, float]
    integers: tuple[int, int]

    def __str__(self) -> str:
        return f"floats from {self.floats[0]:g} to {self.floats[1]:g}"


# 0 and 1 suit masks, type ids and indexes alike.
USUAL = Style((-1, 1), (0, 2))
# For when the usual values are refused, or give NaN or answers all alike.
OTHER_STYLES = (
    Style((0.05, 1), (1, 3)),  # for Log, Sqrt and Div
    Style((1, 100), (1, 100)),  # for Acosh, and for measurements that were never scaled
    Style((-100, 100), (-8, 8)),
    Style((-0.01, 0.01), (0, 2)),  # for what saturates or overflows
    Style((-1, -0.05), (-2, 0)),
)
# What a generated word takes, as numpy stores it.
_WORD_BYTES = 96


def check_hint(hint: Input, info: TensorInfo) -> None:
    """Raises Unfit."""
    ways = [hint.file is not None, hint.value is not None, bool(hint.choices), (hint.low, hint.high) != (None, None)]
    if sum(ways) > 1 or (hint.file and hint.shape is not None):
        raise Unfit("give one of `file`, `value`, `choices`, or `low` and `high`.")
    if len(hint.choices) > limits.INPUT_SETS:
        raise Unfit(f"give at most {limits.INPUT_SETS} choices.")
    for text in hint.choices:
        constant(text, info.element_type)


def generate(
    info: TensorInfo, hint: Input, shape: Sequence[int], style: Style, number: int, random: np.random.Generator
) -> Array:
    kind, dtype = info.element_type, dtype_of(info.element_type)
    if texts := _texts(hint):
        return np.full(shape, constant(texts[number % len(texts)], kind))
    if kind == STRING:
        return np.asarray(np.char.add("word", random.integers(0, 10_000, shape).astype(str)))
    if dtype.kind == "b":
        return random.integers(0, 2, shape)
    low, high = _range(info, hint, style)
    if dtype.kind in "iu":
        return random.integers(math.ceil(low), math.ceil(high), shape, dtype=dtype)
    values = random.uniform(low, high, shape)
    return values + 1j * random.uniform(low, high, shape) if dtype.kind == "c" else values


def item_bytes(info: TensorInfo, hint: Input) -> int:
    """What one generated value takes."""
    return dtype_of(info.element_type).itemsize or max([_WORD_BYTES, *(4 * len(text) for text in _texts(hint))])


def _texts(hint: Input) -> list[str]:
    return hint.choices or ([] if hint.value is None else [hint.value])


def _range(info: TensorInfo, hint: Input, style: Style) -> tuple[float, float]:
    kind, dtype = info.element_type, dtype_of(info.element_type)
    usual: tuple[float, float] = style.floats
    if is_narrow(kind):
        usual = (0.5, min(8, 2 ** (RAW_BITS[kind] - 1)))
    elif dtype.kind in "iu":
        usual = _usual_integers(info, style)
    low = usual[0] if hint.low is None else hint.low
    high = max(usual[1], low + 1) if hint.high is None else hint.high
    if (hint.low, hint.high) != (None, None) and style != USUAL:
        return _range(info, hint, USUAL)
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        if math.ceil(low) >= math.ceil(high) or low < bounds.min or high > bounds.max + 1:
            raise Unfit(f"`low` must be below `high`, and both must fit {dtype}.")
    elif low > high or not math.isfinite(high - low):
        raise Unfit(f"`low` ({low}) must be below `high` ({high}).")
    return low, high


def _usual_integers(info: TensorInfo, style: Style) -> tuple[int, int]:
    bounds = np.iinfo(dtype_of(info.element_type))
    if info.usage.table_rows:
        return 0, min(info.usage.table_rows, bounds.max)
    if bounds.bits == 8 and style == USUAL:  # bytes are usually pixels
        return bounds.min, bounds.max + 1
    low = max(style.integers[0], bounds.min)
    return low, max(style.integers[1], low + 2)


def constant(text: str, kind: int) -> Array:
    if kind == STRING:
        return np.array(text)
    if text.lower() in TRUE + FALSE:
        return np.array(text.lower() in TRUE)
    try:
        number = Decimal(text)
        # Decimal, since a float would change a whole number of 17 digits.
        is_exact = is_whole(kind) and number.is_finite() and abs(number) < 1 << 64 and number == int(number)
        return convert(np.array(int(number) if is_exact else float(number)), kind)
    except (ArithmeticError, ValueError, Unfit):
        raise Unfit(f"'{text}' is no {type_name(kind)} value.") from None
