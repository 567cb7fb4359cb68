"""Chooses a session's inputs by trying them: those that the scenario asks for, and more where they show more."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ortstress.engine.setup.answers import variety_of
from ortstress.engine.setup.branches import Branches
from ortstress.engine.setup.growth import large_recipe
from ortstress.engine.setup.pool import Pool
from ortstress.engine.setup.references import Attempt, ReferenceMaker
from ortstress.errors import BadInput
from ortstress.scenario.inputs.conversion import dtype_of, is_whole
from ortstress.scenario.inputs.derived import is_data
from ortstress.scenario.inputs.generated import OTHER_STYLES, USUAL
from ortstress.scenario.inputs.maker import LEAST_SETS, InputMaker, Recipe
from ortstress.scenario.inputs.shapes import fallback_sizes, other_sizes

# Each costs a session or more, and a model may have branches that no input reaches.
_MOST_TRIES_FOR_BRANCHES = 16
# Varying one input alone costs a session on all of them, and a model may have thousands.
_MOST_VARIED_ALONE = 64


class InputsRefused(Exception):
    def __init__(self, attempt: Attempt, source: object = None) -> None:
        given = f"{source}: {attempt.shapes}" if source else attempt.shapes
        super().__init__(f"the model fails even serially on {given}.\n  {attempt.observation.error}")


@dataclass(frozen=True)
class _Set:
    recipe: Recipe
    attempt: Attempt


class Chooser:
    def __init__(self, maker: InputMaker, references: ReferenceMaker, varies_shapes: bool) -> None:
        self._maker = maker
        self._references = references
        self._varies_shapes = varies_shapes and not maker.lists_shapes
        self._sets: list[_Set] = []
        # What was done beyond the scenario's word, each as a phrase.
        self.additions: list[str] = []

    @property
    def attempts(self) -> list[Attempt]:
        """Each distinct input once."""
        return list({each.attempt.digest: each.attempt for each in self._sets}.values())

    @property
    def starts(self) -> list[tuple[Recipe, Attempt]]:
        """The same, each with its recipe."""
        return list({each.attempt.digest: (each.recipe, each.attempt) for each in self._sets}.values())

    def choose(self, branches: Branches, pool: Pool | None) -> None:
        self._sets = self._asked_for(Recipe(0, self._references.plan.fixed_dims))
        if self._has_died:
            return
        self._try_other_styles()
        self._derive_if_alone()
        self._leave_optionals_empty()
        self._reach(branches)
        if pool is not None and not self._has_died:
            self._enlarge(pool)

    @property
    def _has_died(self) -> bool:
        return any(each.attempt.has_died for each in self._sets)

    def _try(self, recipe: Recipe) -> _Set:
        return _Set(recipe, self._references.attempt(self._maker.make(recipe)))

    def _first_taken(self, recipes: Iterable[Recipe]) -> _Set | None:
        """A crash counts as taken, since it is a finding."""
        for recipe in recipes:
            try:
                tried = self._try(recipe)
            except BadInput:  # too large, or a constant that the type cannot hold
                continue
            if tried.attempt.is_accepted or tried.attempt.has_died:
                return tried
        return None

    def _asked_for(self, like: Recipe) -> list[_Set]:
        sets: list[_Set] = []
        for number in range(self._maker.count):
            recipe = dataclasses.replace(like, number=number)
            self._maker.make(recipe)  # a mistake in the scenario is told now, and not passed over below
            is_second_half = 2 * number >= self._maker.count and not self._maker.sample_paths
            reshaped = self._reshaped(recipe) if is_second_half else []
            found = self._first_taken(itertools.chain(reshaped, [recipe], self._fallbacks(recipe)))
            if found is None:
                raise InputsRefused(self._try(recipe).attempt, self._maker.source_of(number))
            sets.append(found)
            if found.attempt.has_died:
                break
            if found.recipe not in reshaped:
                like = found.recipe
        return sets

    def _reshaped(self, recipe: Recipe, with_given: bool = False) -> list[Recipe]:
        if not self._varies_shapes:
            return []
        others = other_sizes(self._maker.dims(recipe, with_given))
        return [dataclasses.replace(recipe, sizes={**recipe.sizes, **sizes}) for sizes in others]

    def _resized(self, recipe: Recipe) -> list[Recipe]:
        return [dataclasses.replace(recipe, sizes=sizes) for sizes in fallback_sizes(self._maker.dims(recipe))]

    def _fallbacks(self, recipe: Recipe) -> Iterator[Recipe]:
        """A recipe that changes nothing costs nothing, since no input is tried twice."""
        yield dataclasses.replace(recipe, style=OTHER_STYLES[0])
        yield from self._resized(recipe)
        yield from (dataclasses.replace(recipe, style=style) for style in (USUAL, *OTHER_STYLES[1:]))
        for filled in itertools.islice(self._filled(recipe), LEAST_SETS):
            yield from (filled, *self._resized(filled))

    def _filled(self, recipe: Recipe) -> Iterator[Recipe]:
        """With an input at each constant that the model compares it with, and then on either side of each."""
        free = {name: self._maker.inputs[name] for name in self._maker.free_inputs}
        for step in (0, 1, -1):
            for name, info in free.items():
                is_flag = dtype_of(info.element_type).kind == "b"
                for value in (0, 1) if is_flag else info.usage.compared_with:
                    text = str(int(value) + step if is_whole(info.element_type) else value + step)
                    if not (is_flag and step):
                        yield dataclasses.replace(recipe, fills={**recipe.fills, name: text})

    def _try_other_styles(self) -> None:
        plan = self._references.plan
        best = variety_of(plan, self.attempts)
        for style in OTHER_STYLES:
            if best.is_telling:
                break
            sets = []
            for each in self._sets:
                sets.append(self._try(dataclasses.replace(each.recipe, style=style)))
                if not sets[-1].attempt.is_accepted:
                    break
            if sets[-1].attempt.has_died:
                self._sets.append(sets[-1])
                return
            if sets[-1].attempt.is_accepted:
                variety = variety_of(plan, [each.attempt for each in sets])
                if variety.rank > best.rank:
                    self._sets, best = sets, variety
                    self.additions = [f"with {style}, since the usual range gave NaN or answers all alike"]

    def _derive_if_alone(self) -> None:
        """If every thread sends the same request, one that gets another's answer looks right."""
        given, first = self._maker.given(0), self._sets[0].recipe
        before = len(self.attempts)
        if not given or self._maker.distinct_given > 1:
            return
        data = tuple(name for name, value in given.items() if is_data(value, self._maker.inputs[name]))
        floats = tuple(name for name in data if not is_whole(self._maker.inputs[name].element_type))
        alone = [(name,) for name in itertools.islice(given, _MOST_VARIED_ALONE)]
        last_resorts = [tuple(given), *alone] if before == 1 else []
        groups = list(dict.fromkeys(filter(None, [data, floats, *last_resorts])))
        for turn in range(1, LEAST_SETS):
            # The numbers that pick this sample and these `dims` again.
            recipe = dataclasses.replace(first, number=turn * self._maker.count)
            same_shape = [dataclasses.replace(recipe, varied=group) for group in groups]
            reshaped = [each for one in same_shape[:2] for each in self._reshaped(one, with_given=True)]
            self._add_first_new([*reshaped, *same_shape] if 2 * turn >= LEAST_SETS else same_shape)
        if added := len(self.attempts) - before:
            self.additions.append(f"plus {added} derived from it, so that threads send different values")

    def _add_first_new(self, recipes: Iterable[Recipe]) -> None:
        known = {attempt.digest for attempt in self.attempts}
        for recipe in recipes:
            found = self._first_taken([recipe])
            if found is not None and found.attempt.digest not in known:
                self._sets.append(found)
                return

    def _leave_optionals_empty(self) -> None:
        empty = {name: None for name in self._maker.free_inputs if self._maker.inputs[name].is_optional}
        if empty:
            self._add_first_new([dataclasses.replace(self._sets[0].recipe, fills=empty)])

    def _reach(self, branches: Branches) -> None:
        first, before = self._sets[0].recipe, len(self.attempts)
        styled = (dataclasses.replace(first, style=style) for style in OTHER_STYLES)
        missed = branches.missed_by(self.attempts)
        if missed is None:  # nothing shows which of these help, so the likeliest are all kept
            for recipe in itertools.islice(self._filled(first), LEAST_SETS):
                self._add_first_new([recipe, *self._resized(recipe)])
        for recipe in itertools.islice(itertools.chain(self._filled(first), styled), _MOST_TRIES_FOR_BRANCHES):
            if not missed or self._has_died:
                break
            found = self._first_taken([recipe, *self._resized(recipe)] if recipe.fills else [recipe])
            if found is None:
                continue
            still_missed = branches.missed_by([*self.attempts, found.attempt])
            if found.attempt.has_died:
                self._sets.append(found)
            elif still_missed is not None and still_missed != missed:
                self._sets.append(found)
                # Two calls must differ within the branch too.
                self._add_first_new([dataclasses.replace(found.recipe, number=self._maker.count)])
                missed = branches.missed_by(self.attempts)
        if len(self.attempts) > before:
            self.additions.append(f"plus {len(self.attempts) - before} that reach other branches")

    def _enlarge(self, pool: Pool) -> None:
        model = self._references.model
        # A large input would repeat indices, and which update wins is then up to the pool, as ONNX allows.
        if model.needs_unique_indices:
            return
        recipe = large_recipe(self._maker, pool, [each.recipe for each in self._sets], self._references.plan.large)
        found = self._first_taken([recipe]) if recipe else None
        if found is not None:
            self._sets.append(found)
            self.additions.append(f"plus one large enough for the pool to split the work ({found.attempt.shapes})")
