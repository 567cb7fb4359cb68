"""Looks for an input large enough for the pool to split the work. ORT does small loops on the calling thread."""

import dataclasses
from collections.abc import Iterator, Sequence

from ortstress.engine.setup.pool import Pool
from ortstress.errors import BadInput
from ortstress.scenario.inputs.maker import InputMaker, Recipe
from ortstress.scenario.inputs.shapes import Role

_STEP = 4
_MOST_INPUT_BYTES = 32 << 20
# Growth ends with the first run that is slower, to leave the search its trials. That bounds its memory too.
_MOST_CPU_SECONDS = 0.03
# What grows together, in the order in which it is tried.
_GROWING = ((Role.BATCH,), (Role.LENGTH,), (Role.INNER,), (Role.BATCH, Role.INNER), (Role.INNER, Role.LENGTH))


def large_recipe(maker: InputMaker, pool: Pool, recipes: Sequence[Recipe], is_large: bool) -> Recipe | None:
    """The smallest input at which the most kernels split their work, or ORT dies. None if none does better."""
    start = max(recipes, key=maker.size_of)
    work = pool.work_on(maker.make(start))
    # Real inputs are left as they are if they put the pool to work at all.
    if work is None or work.has_died or (work.split and maker.given(start.number)):
        return None
    best, most = None, work.split
    for roles in _GROWING:
        has_grown, last = False, work
        for recipe in _ever_larger(maker, start, roles):
            if last.split == last.kernels or last.cpu_seconds > _MOST_CPU_SECONDS:
                break
            grown = pool.work_on(maker.make(recipe))
            if grown is None:
                break
            if grown.has_died:
                return recipe
            has_grown, last = True, grown
            # A large model's trials are slow enough as it is.
            is_too_slow = is_large and most > 0 and grown.cpu_seconds > _MOST_CPU_SECONDS
            if grown.split > most and not is_too_slow:
                best, most = recipe, grown.split
        if has_grown and most:
            break
    return best


def _ever_larger(maker: InputMaker, start: Recipe, roles: Sequence[Role]) -> Iterator[Recipe]:
    sizes = {name: max(1, dim.size) for name, dim in maker.dims(start, with_given=True).items() if dim.role in roles}
    size = maker.size_of(start)
    while sizes and size * _STEP <= _MOST_INPUT_BYTES:
        sizes = {name: _STEP * each for name, each in sizes.items()}
        recipe = dataclasses.replace(start, sizes={**start.sizes, **sizes})
        try:
            before, size = size, maker.size_of(recipe)
        except BadInput:
            return
        if not before < size <= _MOST_INPUT_BYTES:
            return
        yield recipe
