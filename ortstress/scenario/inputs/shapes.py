"""The dimensions that a model leaves open, and the sizes that are tried for them."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ortstress.model.plan import DimRange
from ortstress.scenario.model_info import ModelInfo, TensorInfo
from ortstress.scenario.schema import Session, SizeRange


class Role(enum.Enum):
    """What a dimension is taken for, from where it stands."""

    BATCH = enum.auto()
    # The last axis.
    LENGTH = enum.auto()
    # Between those two.
    INNER = enum.auto()
    # Of what a Conv takes.
    CHANNELS = enum.auto()
    SIDE = enum.auto()


@dataclass(frozen=True)
class Dim:
    role: Role
    size: int


# By a dimension's name. Those without one go by their role, as in "?BATCH".
Dims = Mapping[str, Dim]
Sizes = Mapping[str, int]

_USUAL = {Role.BATCH: 2, Role.LENGTH: 8, Role.INNER: 8, Role.SIDE: 224}
# For a model that refuses the usual sizes. Audio models want long inputs, and most of those a power of two.
_FALLBACKS = (
    {Role.BATCH: 1, Role.INNER: 1},
    *({Role.BATCH: 1, Role.INNER: 1, Role.LENGTH: length} for length in (512, 256, 1, 4096)),
    {Role.BATCH: 8},
    {Role.BATCH: 1, Role.INNER: 64, Role.LENGTH: 64, Role.SIDE: 256},
)


def axes_of(info: TensorInfo) -> Iterator[tuple[int, str, Role]]:
    """Each open axis, with the name and the role of its dimension."""
    shape = info.shape or ()
    for axis, dim in enumerate(shape):
        if isinstance(dim, str):
            if axis == 0:
                role = Role.BATCH
            elif info.usage.channels is not None and len(shape) > 2:
                role = Role.CHANNELS if axis == 1 else Role.SIDE
            else:
                role = Role.LENGTH if axis == len(shape) - 1 else Role.INNER
            yield axis, dim or f"?{role.name}", role


def usual_dims(model: ModelInfo) -> dict[str, Dim]:
    dims: dict[str, Dim] = {}
    for info in model.inputs.values():
        for _, name, role in axes_of(info):
            dims.setdefault(name, Dim(role, _USUAL.get(role) or info.usage.channels or 1))
    return dims


def fallback_sizes(dims: Dims) -> list[Sizes]:
    return [{name: by_role[dim.role] for name, dim in dims.items() if dim.role in by_role} for by_role in _FALLBACKS]


def other_sizes(dims: Dims) -> list[Sizes]:
    """Shapes that differ from these, the most different first."""
    batches = {name: 2 if dim.size == 1 else dim.size // 2 for name, dim in dims.items() if dim.role is Role.BATCH}
    lengths = {
        name: _other_length(dim) for name, dim in dims.items() if dim.role in (Role.LENGTH, Role.INNER, Role.SIDE)
    }
    # A batch is not always the first axis, as in the state of a recurrent network.
    like_batches = {
        name: batches[batch]
        for batch in batches
        for name, dim in dims.items()
        if dim.role is Role.INNER and dim.size == dims[batch].size
    }
    found: list[Sizes] = []
    for sizes in (batches | lengths, batches, batches | like_batches, lengths):
        if sizes and sizes not in found:
            found.append(sizes)
    return found


def _other_length(dim: Dim) -> int:
    if dim.role is Role.SIDE:
        return max(1, dim.size // 2)
    return 3 * dim.size if dim.size <= _USUAL[Role.LENGTH] else dim.size * 3 // 4


def listed_sizes(sizes: list[int] | SizeRange) -> list[int]:
    """A range stands for its ends, and for the sizes in the middle by ratio and by difference."""
    if not isinstance(sizes, SizeRange):
        return sizes
    low, high = sizes.low, sizes.high
    return sorted({low, min(high, round((max(low, 1) * high) ** 0.5)), (low + high) // 2, high})


def dim_ranges(session: Session, model: ModelInfo) -> tuple[DimRange, ...]:
    ranges = []
    for dim, sizes in session.dims.items():
        if isinstance(sizes, SizeRange):
            axes = {
                name: [axis for axis, each, _ in axes_of(info) if each == dim]
                for name, info in model.inputs.items()
                if info.is_tensor and dim in (info.shape or ())
            }
            ranges.append(DimRange(dim, sizes.low, sizes.high, axes))
    return tuple(ranges)
