"""Carried state that grows with each run, as a KV cache does, and the other inputs that have to keep up with it."""

from collections.abc import Collection, Mapping

import numpy as np

from ortstress.model.tensors import Value, resized
from ortstress.scenario.carry import Carry
from ortstress.scenario.inputs.shapes import Role, axes_of
from ortstress.scenario.model_info import ModelInfo


class Growth:
    def __init__(self, model: ModelInfo, carry: Carry) -> None:
        self._inputs = model.inputs
        others = {name: info for name, info in model.inputs.items() if name not in carry and info.is_tensor}
        # By carried input: the axis along which it grows. And the names of that dimension, before and after a run.
        self._axes: dict[str, int] = {}
        self.past_dims: set[str] = set()
        totals: set[int | str] = set()
        for name, output in carry.items():
            before, after = model.inputs[name].shape or (), model.outputs[output].shape or ()
            for axis, dim, role in axes_of(model.inputs[name]):
                is_renamed = bool(after and before[axis]) and after[axis] not in ("", before[axis])
                is_cache = "past" in name and len(before) > 2 and axis == len(before) - 2 and not before[axis]
                is_own = not any(before[axis] and before[axis] in (each.shape or ()) for each in others.values())
                if role is not Role.BATCH and (is_renamed or is_cache) and is_own:
                    self._axes[name] = axis
                    self.past_dims.add(dim)
                    totals.update(after[axis : axis + 1])
        # By input: the axis that spans the past and the new positions together, as an attention mask's last does.
        self._spanning: dict[str, int] = {}
        # The input, axis and dimension of the new positions.
        self._step: tuple[str, int, str] | None = None
        for name, info in others.items() if self._axes else ():
            for axis, dim, role in axes_of(info):
                if role is Role.BATCH or "encoder" in name:
                    continue
                if dim in totals or ("mask" in name and role is Role.LENGTH):
                    self._spanning[name] = axis
                elif self._step is None:
                    self._step = name, axis, dim

    @property
    def one_step(self) -> dict[str, int]:
        """The sizes of a run that adds one position, as a decoder's do after the first."""
        return {self._step[2]: 1} if self._step else {}

    def keep_up(self, values: Mapping[str, Value], free: Collection[str], sized: Collection[str]) -> dict[str, Value]:
        """Fits the `sized` inputs to the state. Of the `free` ones, masks hide nothing and positions count on."""
        fitted = dict(values)
        if self._step is None or any(values[name] is None for name in (*self._axes, self._step[0])):
            return fitted
        past = max(values[name].shape[axis] for name, axis in self._axes.items())
        new = values[self._step[0]].shape[self._step[1]]
        for name, value in values.items():
            if not isinstance(value, np.ndarray) or name in self._axes:
                continue
            if name in self._spanning and name in sized:
                value = resized(value, self._spanning[name], past + new)
                value = np.ones_like(value) if name in free and value.dtype.kind in "biu" else value
            elif name in free and "position" in name and value.dtype.kind in "iu" and value.shape[-1:] == (new,):
                value = np.broadcast_to(np.arange(past, past + new, dtype=value.dtype), value.shape).copy()
            elif name in free and "cache" in name and value.dtype.kind == "b":
                value = np.full_like(value, past > 0)
            fitted[name] = value
        return fitted
