"""Creates in the worker the sessions that the code's set-up will ask for. Each fork gets them as new: never run.

A session is handed over only for the very recipe that it was made from. The creation of one in a call is part of what
is raced, so a call is handed one only in a trial that stops nowhere in native code.
"""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ortstress.adapters.session_hook import LENDING_METHODS, PROVIDER_METHODS, Creation, OptionCall, listen, listening
from ortstress.adapters.world import world
from ortstress.model.outline.reading import read_outline
from ortstress.model.plan import LARGE_MODEL_BYTES, MANY_NODES
from ortstress.model.providers import CPU
from ortstress.scheduler.binding import open_core
from ortstress.workers.forks import PROCESS_GROUP, thread_groups

# With these a session depends on what the process has registered, and not on its recipe alone.
_SHARING_KEYS = ("session.use_env_allocators", "session.use_device_allocator_for_initializers", "ep.context_enable")


@dataclass(frozen=True)
class Recipe:
    # A path with the file's size and time, or the content.
    model: tuple[str, int, int] | bytes
    properties: tuple[tuple[str, Any], ...]
    # The methods that were called on its options, in order.
    calls: tuple[OptionCall, ...]
    # As `InferenceSession` takes them.
    providers: Any
    provider_options: Any
    disabled_optimizers: Any


@dataclass
class Wanted:
    by_set_up: list[Recipe] = field(default_factory=list)
    by_calls: list[Recipe] = field(default_factory=list)


@dataclass
class _Built:
    recipe: Recipe
    native: Mapping[str, Any]
    # They may own a library of custom operators.
    options: Any
    thread_group: int


_built: list[_Built] = []


def _can_repeat(call: OptionCall) -> bool:
    name, arguments = call
    return name not in (*LENDING_METHODS, *PROVIDER_METHODS) and not any(key in arguments for key in _SHARING_KEYS)


@functools.cache
def _property_names(options_class: type) -> list[str]:
    return [name for name, member in inspect.getmembers_static(options_class) if isinstance(member, property)]


def _properties_of(options: Any) -> dict[str, Any]:
    names = _property_names(options.__class__)
    return {name: getattr(value := getattr(options, name), "value", value) for name in names}


def recipe_of(creation: Creation) -> Recipe | None:
    import onnxruntime

    options, calls = creation.options or onnxruntime.SessionOptions(), creation.option_calls
    if (
        creation.is_replacement
        or not isinstance(options, onnxruntime.SessionOptions)
        or not all(map(_can_repeat, calls))
    ):
        return None
    properties = _properties_of(options)
    # It would write a file as it is created, or use the pools of the process.
    if (
        options.enable_profiling
        or options.optimized_model_filepath
        or properties.get("use_per_session_threads") is False
    ):
        return None
    model: tuple[str, int, int] | bytes
    if isinstance(creation.model, bytes):
        model = creation.model
    elif os.path.isfile(creation.model):
        status = os.stat(creation.model)
        model = os.path.abspath(creation.model), status.st_size, status.st_mtime_ns
    else:
        return None
    chosen = creation.providers, creation.provider_options, creation.disabled_optimizers
    return Recipe(model, tuple(properties.items()), tuple(calls), *chosen)


def hand_over_prebuilt(to_calls_too: bool = False) -> None:
    """In a fork."""

    def create_or_reuse(creation: Creation, create: Callable[[], None]) -> None:
        recipe = recipe_of(creation) if (world.is_setting_up or to_calls_too) and _built else None
        place = next((place for place, each in enumerate(_built) if each.recipe == recipe), None)
        if place is None:
            create()
            return
        built = _built.pop(place)
        creation.reuse(built.native)
        creation.session._ortstress_options = built.options
        open_core().sched_start_held_threads(built.thread_group)

    listen(create_or_reuse)


@contextlib.contextmanager
def noting_recipes() -> Iterator[Wanted]:
    wanted = Wanted()

    def note(creation: Creation, create: Callable[[], None]) -> None:
        recipe = recipe_of(creation)
        create()
        # A device's state does not survive a fork.
        if recipe is not None and creation.session.get_providers() == [CPU]:
            (wanted.by_set_up if world.is_setting_up else wanted.by_calls).append(recipe)

    with listening(note):
        yield wanted


def prebuild(wanted: Wanted, show_life: Callable[[], None]) -> None:
    by_calls = [each for place, each in enumerate(wanted.by_calls) if each not in wanted.by_calls[:place]]
    recipes = [*wanted.by_set_up, *filter(is_large, by_calls)]
    for place, recipe in enumerate(recipes):
        show_life()
        if sum(each.recipe == recipe for each in _built) <= recipes[:place].count(recipe):
            _built.extend(_build(recipe))
    # Only for what ORT does once in a process, which every trial would pay for.
    for recipe in () if recipes else wanted.by_calls[:1]:
        _build(recipe)


def is_large(recipe: Recipe) -> bool:
    """Whether creating its session and running it are worth saving."""
    source, size = (recipe.model, len(recipe.model)) if isinstance(recipe.model, bytes) else recipe.model[:2]
    if size > LARGE_MODEL_BYTES:
        return True
    outline = read_outline(source) if isinstance(source, bytes) or os.path.isfile(source) else None
    return outline is not None and sum(1 for _ in outline.nodes()) > MANY_NODES


def _build(recipe: Recipe) -> Sequence[_Built]:
    """Nothing if it fails here, as when the set-up had written the model to a temporary file."""
    import onnxruntime

    built, group = [], next(thread_groups)

    def keep(creation: Creation, create: Callable[[], None]) -> None:
        create()
        built.append(_Built(recipe, creation.native, options, group))

    open_core().sched_hold_threads(group)
    with contextlib.suppress(Exception), listening(keep):
        options = onnxruntime.SessionOptions()
        for name, value in set(recipe.properties) - _properties_of(options).items():
            setattr(options, name, type(getattr(options, name))(value))
        for name, arguments in recipe.calls:
            getattr(options, name)(*arguments)
        model = recipe.model if isinstance(recipe.model, bytes) else recipe.model[0]
        onnxruntime.InferenceSession(
            model, options, recipe.providers, recipe.provider_options, disabled_optimizers=recipe.disabled_optimizers
        )
    open_core().sched_hold_threads(PROCESS_GROUP)
    return built[-1:]
