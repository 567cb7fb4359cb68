"""Makes a session's input sets. Set-up decides which, by trying them on the model."""

import contextlib
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ortstress.errors import suggest
from ortstress.model.plan import LARGE_MODEL_BYTES
from ortstress.model.tensors import NUMPY_TYPES, RAW_BITS, STRING, Array, Value, digest_of, resized, tensors_in
from ortstress.scenario import limits
from ortstress.scenario.inputs.conversion import packed
from ortstress.scenario.inputs.derived import varied
from ortstress.scenario.inputs.files import (
    SMALLER,
    Sample,
    check_shape,
    read_input,
    read_sample,
    sample_bytes,
    why_missing,
)
from ortstress.scenario.inputs.finding import find_samples
from ortstress.scenario.inputs.footprint import check_all_sets, check_set, tensor_bytes
from ortstress.scenario.inputs.generated import USUAL, Style, check_hint, generate, item_bytes
from ortstress.scenario.inputs.growing import Growth
from ortstress.scenario.inputs.shapes import Dim, Sizes, axes_of, listed_sizes, usual_dims
from ortstress.scenario.inputs.unfit import Unfit
from ortstress.scenario.model_info import ModelInfo, TensorInfo
from ortstress.scenario.schema import Input, SizeRange
from ortstress.scenario.variant import Variant

LEAST_SETS = 4
# The tensors in a generated sequence, and the entries in a generated map.
_ITEMS = 3
# The shape of a generated sequence's tensors, which models seldom state.
_ITEM_SHAPE = (2, 4)
_SMALLER_DIMS = "Choose smaller `dims`, or a smaller `shape`."


@dataclass(frozen=True)
class Recipe:
    """One input set."""

    # Seeds the random values, and picks the sample, the `dims` and the `choices`.
    number: int
    # These win over every other size. A given value is cut or repeated to fit.
    sizes: Sizes = field(default_factory=dict)
    style: Style = USUAL
    # By generated input: the one value to fill it with, or None to leave an optional input empty.
    fills: Mapping[str, str | None] = field(default_factory=dict)
    # The given inputs to derive other values for.
    varied: tuple[str, ...] = ()
    # Which run of its stream it is. Each has other random values.
    turn: int = 0


def picked_samples(variant: Variant, name: str, model: ModelInfo) -> tuple[list[Path], int]:
    """Those that are used, and how many there are in all."""
    paths = find_samples(variant, name).paths
    return _spread_over(paths, model), len(paths)


def _spread_over(paths: list[Path], model: ModelInfo) -> list[Path]:
    most = limits.SAMPLES_FOR_LARGE_MODEL if model.size > LARGE_MODEL_BYTES else limits.SAMPLES
    if len(paths) <= most:
        return paths
    return [paths[round(place)] for place in np.linspace(0, len(paths) - 1, most)]


class InputMaker:
    def __init__(self, variant: Variant, name: str, model: ModelInfo) -> None:
        self._variant = variant
        self._name = name
        self._session = variant.scenario.sessions[name]
        self.inputs = model.inputs
        self._usual = usual_dims(model)
        self._carry = self._session.carry or {}
        self.growth = Growth(model, self._carry)
        # A stream begins with no past.
        self._usual |= {dim: Dim(self._usual[dim].role, 0) for dim in self.growth.past_dims}
        self._check_dims()
        self._listed = {dim: listed_sizes(sizes) for dim, sizes in self._session.dims.items()}
        self._check_hints()
        self.found = find_samples(variant, name)
        self.sample_paths = _spread_over(self.found.paths, model)
        self._check_sample_sizes()
        files = self._read_files()
        # What the user gave, by input. Without samples there is one, which holds the files.
        self._given = [self._read_sample(path) | files for path in self.sample_paths] or [files]
        total = sum(self.size_of(Recipe(number)) for number in range(self.count))
        with self._blaming("dims", f"its {self.count} sets of inputs"):
            check_all_sets(total, "Choose fewer or smaller sizes.")

    @property
    def count(self) -> int:
        """How many sets the scenario asks for."""
        hints = self._session.inputs.values()
        kinds = max([1, *map(len, self._listed.values()), *(len(hint.choices) for hint in hints)])
        if self.sample_paths:
            return len(self._given) + kinds if self._listed else max(len(self._given), kinds)
        # Two sets at least of each kind, so that calls of one shape can still differ.
        return kinds * max(2, math.ceil(LEAST_SETS / kinds))

    @property
    def lists_shapes(self) -> bool:
        return any(len(sizes) > 1 for sizes in self._listed.values())

    @property
    def distinct_given(self) -> int:
        return len({digest_of(list(sample.values())) for sample in self._given})

    def given(self, number: int) -> Sample:
        return self._given[number % len(self._given)]

    def source_of(self, number: int) -> Path | None:
        return self.sample_paths[number % len(self._given)] if self.sample_paths else None

    @property
    def free_inputs(self) -> list[str]:
        """Those whose values the user has said nothing about."""
        return [name for name in self.inputs if name not in self._given[0] and not _gives_values(self._hint(name))]

    def dims(self, recipe: Recipe, with_given: bool = False) -> dict[str, Dim]:
        """The dimensions that the scenario leaves open, and perhaps also those that only a sample or a file sets."""
        fixed = {*self._listed, *self.growth.past_dims, *self._sizes_in_hints()}
        if not with_given:
            fixed.update(self._sizes_in(self.given(recipe.number)))
        sizes = self._sizes(recipe)
        return {name: Dim(dim.role, sizes[name]) for name, dim in self._usual.items() if name not in fixed}

    def size_of(self, recipe: Recipe) -> int:
        """The bytes that `make` would take. Raises BadInput if they are too many."""
        given, sizes = self.given(recipe.number), self._sizes(recipe)
        own, total = self._sizes_in(given), 0
        for name, info in self.inputs.items():
            hint, value = self._hint(name), given.get(name)
            with self._blaming(f"inputs.{name}", "it"):
                if isinstance(value, np.ndarray):
                    total += tensor_bytes(_fitted_shape(value, info, own, sizes), value.itemsize, _SMALLER_DIMS)
                elif name in given:
                    total += sum(array.nbytes for array in tensors_in(value))
                else:
                    size = tensor_bytes(_shape_of(info, hint, sizes), item_bytes(info, hint), _SMALLER_DIMS)
                    total += size * _ITEMS if info.is_sequence else size
        with self._blaming("inputs", "one set"):
            check_set(total, _SMALLER_DIMS)
        return total

    def make(self, recipe: Recipe, state: Mapping[str, Value] | None = None) -> list[Value]:
        """One value for each input of the model, in its order. `state` has those that the last run hands on."""
        self.size_of(recipe)
        seed = [self._variant.scenario.seed % (1 << 63), zlib.crc32(self._name.encode()), recipe.number]
        seed += [recipe.turn] if recipe.turn else []
        random, given, sizes = np.random.default_rng(seed), self.given(recipe.number), self._sizes(recipe)
        own, to_vary, values = self._sizes_in(given), set(recipe.varied), {}
        for name, info in self.inputs.items():
            with self._blaming(f"inputs.{name}"):
                if name not in given:
                    value = self._generate(name, recipe, sizes, random)
                else:
                    value = _fitted(given[name], info, own, sizes)
                    if name in to_vary:
                        value = varied(value, info.element_type, random)
            values[name] = _packed(value, info.element_type)
        # What the user gave is for a stream's first run.
        free = [name for name in (self.inputs if state else self.free_inputs) if name not in recipe.fills or state]
        sized = [name for name in self.inputs if state or (name not in given and self._hint(name).shape is None)]
        return list(self.growth.keep_up({**values, **(state or {})}, free, sized).values())

    def _sizes(self, recipe: Recipe) -> dict[str, int]:
        usual = {name: dim.size for name, dim in self._usual.items()}
        # A file or a shape fixes the dimensions that its input shares with others.
        own = self._sizes_in_hints() | self._sizes_in(self.given(recipe.number))
        turn = recipe.number - len(self.sample_paths)
        listed = {dim: sizes[turn % len(sizes)] for dim, sizes in self._listed.items()}
        # Each sample goes in as it is once, before any is resized.
        is_as_given = recipe.number < len(self._given) and self.given(recipe.number)
        return usual | (listed | own if is_as_given else own | listed) | dict(recipe.sizes)

    def _sizes_in(self, given: Sample) -> dict[str, int]:
        shapes = {name: value.shape for name, value in given.items() if isinstance(value, np.ndarray)}
        return {dim: shapes[name][axis] for name in reversed(shapes) for axis, dim, _ in axes_of(self.inputs[name])}

    def _sizes_in_hints(self) -> dict[str, int]:
        shapes = {name: hint.shape for name, hint in self._session.inputs.items() if hint.shape is not None}
        return {dim: shape[axis] for name, shape in shapes.items() for axis, dim, _ in axes_of(self.inputs[name])}

    def _generate(self, name: str, recipe: Recipe, sizes: Sizes, random: np.random.Generator) -> Value:
        info, hint = self.inputs[name], self._hint(name)
        if name in recipe.fills:
            if recipe.fills[name] is None:
                return None
            hint = Input(value=recipe.fills[name], shape=hint.shape)
        shape = _shape_of(info, hint, sizes)
        if info.key_type:
            keys = [f"word{n}" if info.key_type == STRING else n for n in range(_ITEMS)]
            items = generate(info, hint, shape, recipe.style, recipe.number, random)
            return dict(zip(keys, items.tolist(), strict=True))
        if info.is_sequence:
            return [generate(info, hint, shape, recipe.style, recipe.number, random) for _ in range(_ITEMS)]
        return generate(info, hint, shape, recipe.style, recipe.number, random)

    def _hint(self, name: str) -> Input:
        return self._session.inputs.get(name, Input())

    @contextlib.contextmanager
    def _blaming(self, key: str, subject: object = "") -> Iterator[None]:
        try:
            yield
        except Unfit as error:
            self._variant.fail(f"sessions.{self._name}.{key}", f"{subject} {error}".lstrip())

    def _check_dims(self) -> None:
        named = [name for name in self._usual if not name.startswith("?")]
        for dim, sizes in self._session.dims.items():
            with self._blaming(f"dims.{dim}"):
                if dim not in named:
                    raise Unfit(f"the model has no dimension '{dim}'. {suggest(dim, named)}")
                if isinstance(sizes, SizeRange) and sizes.low > sizes.high:
                    raise Unfit(f"`low` ({sizes.low}) must not be above `high` ({sizes.high}).")
                if not 1 <= len(listed_sizes(sizes)) <= limits.INPUT_SETS:
                    raise Unfit(f"give from 1 to {limits.INPUT_SETS} sizes, or a range: {{low: 1, high: 512}}.")

    def _check_hints(self) -> None:
        for name in self._session.inputs:
            with self._blaming(f"inputs.{name}"):
                if name not in self.inputs:
                    raise Unfit(f"the model has no input '{name}'. {suggest(name, self.inputs)}")
        for name, info in self.inputs.items():
            hint = self._hint(name)
            with self._blaming(f"inputs.{name}"):
                if info.element_type not in (*NUMPY_TYPES, *RAW_BITS, STRING):
                    raise Unfit(
                        "only tensors, and sequences, maps and optionals of tensors, can be generated or given."
                    )
                check_hint(hint, info)
            if hint.shape is not None:
                with self._blaming(f"inputs.{name}", "it"):
                    check_shape(hint.shape, info)

    def _check_sample_sizes(self) -> None:
        total = 0
        for path in self.sample_paths:
            with self._blaming("samples", path):
                size = sample_bytes(path, self.inputs)
                check_set(size, SMALLER)
            total += size
        with self._blaming("samples", f"the {len(self.sample_paths)} samples"):
            check_all_sets(total, "Give fewer, or smaller ones.")

    def _read_files(self) -> Sample:
        files = {}
        for name, hint in self._session.inputs.items():
            if hint.file is not None:
                path = self._variant.file(f"sessions.{self._name}.inputs.{name}.file", hint.file)
                with self._blaming(f"inputs.{name}.file", path):
                    files[name] = read_input(path, name, self.inputs[name])
        return files

    def _read_sample(self, path: Path) -> Sample:
        """What `inputs` says of an input wins over the sample."""
        with self._blaming("samples", path):
            sample = read_sample(path, self.inputs)
            for name, info in self.inputs.items():
                if name in self._session.inputs:
                    sample.pop(name, None)
                elif info.is_optional:
                    sample.setdefault(name, None)
                elif name not in sample and name not in self._carry:
                    raise Unfit(f"lacks the input '{name}'. {why_missing(path, name)}, or describe it in `inputs`.")
        return sample


def _gives_values(hint: Input) -> bool:
    return hint != Input(shape=hint.shape)


def _shape_of(info: TensorInfo, hint: Input, sizes: Sizes) -> list[int]:
    if info.key_type:
        return [_ITEMS]
    if hint.shape is not None:
        return hint.shape
    if info.shape is None and info.is_sequence:
        return list(_ITEM_SHAPE)
    if info.shape is None:
        raise Unfit("has no shape in the model. Give `shape` or `file`.")
    open_sizes = {axis: sizes[dim] for axis, dim, _ in axes_of(info)}
    return [dim if isinstance(dim, int) else open_sizes[axis] for axis, dim in enumerate(info.shape)]


def _fitted_shape(array: Array, info: TensorInfo, own: Sizes, sizes: Sizes) -> list[int]:
    # Dimensions without a name share one by their role, yet need not be equal.
    changed = {axis: sizes[dim] for axis, dim, _ in axes_of(info) if array.shape[axis] == own[dim]}
    return [changed.get(axis, size) for axis, size in enumerate(array.shape)]


def _fitted(value: Value, info: TensorInfo, own: Sizes, sizes: Sizes) -> Value:
    if not isinstance(value, np.ndarray):
        return value
    array: Array = value
    shape = _fitted_shape(array, info, own, sizes)
    # Cuts come first, so that no step on the way is larger than both ends.
    for axis in sorted(range(array.ndim), key=lambda axis: shape[axis] > value.shape[axis]):
        if shape[axis] != array.shape[axis]:
            array = resized(array, axis, shape[axis])
    return array


def _packed(value: Value, kind: int) -> Value:
    if isinstance(value, list):
        return [packed(item, kind) for item in value]
    return value if value is None or isinstance(value, dict) else packed(value, kind)
