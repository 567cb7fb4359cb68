"""A session's inputs, and the comparison of outputs with their references."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.data.plan import SessionPlan
from ortstress.data.tensors import BFLOAT16, Array, read_arrays, save_arrays

# Threads may change the order of a sum, so floats get room by their precision.
_RELATIVE = {"float16": 1e-2, "float32": 1e-3, "complex64": 1e-3, "float64": 1e-9, "complex128": 1e-9}
_BFLOAT16_RELATIVE = 5e-2


def _flatten(value: Any) -> Iterator[Array]:
    if isinstance(value, dict):
        yield from (np.array(list(value)), np.array(list(value.values())))
    elif isinstance(value, list):
        for item in value:
            yield from _flatten(item)
    elif value is not None:
        yield value


class References:
    def __init__(self, plan: SessionPlan) -> None:
        self._plan = plan
        self._folder = Path(plan.folder)
        self.feeds = [
            dict(zip(plan.input_types, read_arrays(self._folder / f"inputs-{number}.npz"), strict=True))
            for number in range(plan.input_count)
        ]

    def save(self, number: int, outputs: Sequence[Any]) -> None:
        parts = [list(_flatten(output)) for output in outputs]
        lengths = np.array([len(part) for part in parts])
        save_arrays(self._folder / f"reference-{number}.npz", [lengths, *(a for part in parts for a in part)])

    @functools.cached_property
    def expected(self) -> list[list[list[Array]]]:
        """By input, then by output: its tensors."""
        by_input = []
        for number in range(self._plan.input_count):
            lengths, *arrays = read_arrays(self._folder / f"reference-{number}.npz")
            rest = iter(arrays)
            by_input.append([[next(rest) for _ in range(length)] for length in lengths])
        return by_input

    @functools.cached_property
    def exact(self) -> list[list[tuple[Any, bytes]] | None]:
        """By input: each output's shape and bytes, if all outputs are plain numeric tensors."""
        return [
            [(parts[0].shape, parts[0].tobytes()) for parts in outputs]
            if 0 not in self._plan.output_types.values() and all(p[0].dtype.kind != "U" for p in outputs)
            else None
            for outputs in self.expected
        ]

    def quick_check(self, number: int) -> Callable[[Sequence[Any]], bool]:
        """`mismatch(...) is None`, with a short cut for the commonest model: one plain output."""
        exact = self.exact[number]
        if exact is None or len(exact) != 1:
            return lambda outputs: self.mismatch(number, outputs) is None
        shape, content = exact[0]
        return lambda outputs: (
            (outputs[0].tobytes() == content and outputs[0].shape == shape) or self.mismatch(number, outputs) is None
        )

    def mismatch(self, number: int, outputs: Sequence[Any]) -> str | None:
        exact = self.exact[number]
        if exact is not None and [(output.shape, output.tobytes()) for output in outputs] == exact:
            return None
        wrong = self.differences(number, outputs)
        if not wrong:
            return None
        name, difference = next(iter(wrong.items()))
        twin = next((n for n in range(len(self.expected)) if not self.differences(n, outputs)), None)
        hint = "" if twin is None else f"; it is the answer to input {twin}, not to input {number}"
        return f"output '{name}' differs from the serial reference: {difference}{hint}"

    def differences(self, number: int, outputs: Sequence[Any]) -> dict[str, str]:
        names = list(self._plan.output_types)
        if len(outputs) != len(names):
            return {names[0]: f"{len(outputs)} outputs came back, not {len(names)}"}
        found = {
            name: self._compare(list(_flatten(output)), wanted, self._plan.output_types[name])
            for name, output, wanted in zip(names, outputs, self.expected[number], strict=True)
            if name not in self._plan.uncompared
        }
        return {name: difference for name, difference in found.items() if difference}

    def _compare(self, parts: list[Array], wanted: list[Array], kind: int) -> str:
        if len(parts) != len(wanted):
            return f"{len(parts)} elements, not {len(wanted)}"
        for actual, expected in zip(parts, wanted, strict=True):
            if actual.shape != expected.shape:
                return f"shape {list(actual.shape)}, not {list(expected.shape)}"
            if actual.dtype == object:
                actual = actual.astype(str)
            relative = _RELATIVE.get(expected.dtype.name)
            if kind == BFLOAT16:
                actual, expected = ((a.astype(np.uint32) << 16).view(np.float32) for a in (actual, expected))
                relative = _BFLOAT16_RELATIVE
            wrong = np.flatnonzero(~self._agrees(actual, expected, relative))
            if wrong.size:
                got, want = actual.flat[wrong[0]], expected.flat[wrong[0]]
                return f"{wrong.size} of {expected.size} values, first at {wrong[0]}: {got}, not {want}"
        return ""

    def _agrees(self, actual: Array, expected: Array, relative: float | None) -> Array:
        rtol, atol = self._plan.rtol, self._plan.atol
        if relative is None and (expected.dtype.kind not in "iu" or not (rtol or atol)):
            return np.asarray(actual == expected)
        wide = np.result_type(expected.dtype, np.float64)
        with np.errstate(all="ignore"):
            actual, expected = actual.astype(wide), expected.astype(wide)
            rtol = (relative or 0.0) if rtol is None else rtol
            if atol is None:
                # A value near zero inherits the error of the larger terms that cancelled in it.
                sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
                atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
            return np.asarray(np.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True))
