"""A session's inputs, and the answers that are right for each."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.model.plan import SessionPlan
from ortstress.model.tensors import Array, Value, digest_of, read_arrays, save_arrays, tensors_in
from ortstress.workers.comparison import difference

# By output: its tensors.
Answer = list[list[Array]]


def save_answer(path: Path, outputs: Sequence[Value]) -> None:
    """First how many tensors each output has, then all of them."""
    parts = [list(tensors_in(output)) for output in outputs]
    lengths = np.array([len(part) for part in parts])
    save_arrays(path, [lengths, *(array for part in parts for array in part)])


def read_answer(path: Path) -> Answer:
    lengths, *arrays = read_arrays(path)
    rest = iter(arrays)
    return [[next(rest) for _ in range(length)] for length in lengths]


class CarriedFeed(dict[str, Value]):
    """The inputs of a run that was handed the last one's outputs."""

    # Copies of those that differ from the stored ones.
    as_passed: dict[str, Value]


class References:
    def __init__(self, plan: SessionPlan) -> None:
        self._plan = plan
        self._folder = Path(plan.folder)
        self.feeds = [self._feed(number) for number in range(plan.input_count)]

    def _feed(self, number: int) -> dict[str, Value]:
        """Both APIs take an empty optional as an input that is left out."""
        values = read_arrays(self._folder / f"inputs-{number}.npz")
        return {name: value for name, value in zip(self._plan.input_types, values, strict=True) if value is not None}

    @functools.cached_property
    def expected(self) -> list[Answer]:
        """By input. An answer is empty if ORT died while it made it, and then any outputs pass."""
        paths = [self._folder / f"reference-{number}.npz" for number in range(self._plan.input_count)]
        return [read_answer(path) if path.exists() else [] for path in paths]

    @functools.cached_property
    def _pooled(self) -> list[list[Answer]]:
        """By input: what pools of other sizes steadily make of it."""
        paths = [self._folder.glob(f"pooled-{number}-*.npz") for number in range(self._plan.input_count)]
        return [[read_answer(path) for path in found] for found in paths]

    @functools.cached_property
    def exact(self) -> list[list[tuple[Any, bytes]] | None]:
        """By input: each output's shape and bytes, if all outputs are plain numeric tensors."""
        return [
            [(parts[0].shape, parts[0].tobytes()) for parts in answer]
            if answer and 0 not in self._plan.output_types.values() and all(p[0].dtype.kind != "U" for p in answer)
            else None
            for answer in self.expected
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

    def mismatch(self, number: int, outputs: Sequence[Value]) -> str | None:
        exact = self.exact[number]
        if exact is not None and [(output.shape, output.tobytes()) for output in outputs] == exact:
            return None
        wrong = self.differences(number, outputs)
        if not wrong:
            return None
        name, how = next(iter(wrong.items()))
        twins = [n for n, answer in enumerate(self.expected) if answer and not self.differences(n, outputs)]
        hint = f"; it is the answer to input {twins[0]}, not to input {number}" if twins else ""
        return f"output '{name}' differs from the serial reference: {how}{hint}"

    def differences(self, number: int, outputs: Sequence[Value]) -> dict[str, str]:
        names = list(self._plan.output_types)
        if len(outputs) != len(names):
            return {names[0]: f"{len(outputs)} outputs came back, not {len(names)}"}
        answer = [list(tensors_in(output)) for output in outputs]
        found = differences(self._plan, answer, self.expected[number])
        if found and any(not differences(self._plan, answer, other) for other in self._pooled[number]):
            return {}
        return found

    def changed_input(self, number: int, feed: Mapping[str, Value]) -> str | None:
        """For the copy of an input that a Run was given. ORT promises to leave it as it is."""
        for name, original in (self.feeds[number] | getattr(feed, "as_passed", {})).items():
            value = feed[name]
            if isinstance(value, np.ndarray) and value.dtype != object:
                is_same = value.tobytes() == original.tobytes()
            else:
                is_same = not isinstance(value, list) or digest_of(value) == digest_of(original)
            if not is_same:
                return f"input '{name}' differs from what the caller passed: the Run wrote into the caller's buffer"
        return None


def differences(plan: SessionPlan, answer: Answer, expected: Answer) -> dict[str, str]:
    found = {
        name: difference(plan, name, parts, wanted)
        for name, parts, wanted in zip(plan.output_types, answer, expected, strict=False)
    }
    return {name: how for name, how in found.items() if how}
