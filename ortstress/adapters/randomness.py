"""Makes what the code draws from `random` and `numpy.random` follow from the schedule, or notes that it does not.

Each call gets a stream of its own, so it draws the same in every order. The set-up and the started threads draw from
the modules' own generators, which are seeded. What comes from the system, such as a UUID, cannot be repeated.
"""

import contextlib
import functools
import os
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ortstress.adapters.world import here, world

_SEEDING = ("seed", "setstate", "set_state")
_MAKERS: dict[str, Callable[[int], Any]] = {"random": random.Random, "numpy": np.random.RandomState}
_SHARED: dict[str, Any] = {"random": vars(random)["_inst"], "numpy": vars(np.random.mtrand)["_rand"]}


class _Call(threading.local):
    seed: int | None = None
    streams: dict[str, Any]


class _Draws:
    def __init__(self) -> None:
        self.by_calls = False
        self.from_system = False
        # Code that seeds a generator in a call means its own numbers, and can race on them.
        self.seeded_by_calls: set[str] = set()
        self._after_set_up: object = None

    def begin_set_up(self) -> None:
        for generator in _SHARED.values():
            generator.seed(0)

    def end_set_up(self, seed: int) -> None:
        if seed:
            for generator in _SHARED.values():
                generator.seed(seed)
        self._after_set_up, self.from_system = _shared_state(), False

    @property
    def are_unrepeatable(self) -> bool:
        """Whether a serial run of the same calls may have drawn other numbers."""
        return self.from_system or (not self.seeded_by_calls and _shared_state() != self._after_set_up)


_call, draws = _Call(), _Draws()


def _shared_state() -> object:
    _, words, place, *_ = _SHARED["numpy"].get_state()
    return _SHARED["random"].getstate(), words.tobytes(), place


@contextlib.contextmanager
def own_stream(seed: int) -> Iterator[None]:
    _call.seed, _call.streams = seed, {}
    try:
        yield
    finally:
        _call.seed = None


class _Function:
    """Stands in for one of a module's functions. Like those, it does not bind as a method."""

    def __init__(self, library: str, real: Any) -> None:
        self._library = library
        self._real = real
        self.__self__ = real.__self__
        functools.update_wrapper(self, real)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        library, name = self._library, self._real.__name__
        if _call.seed is not None and name in _SEEDING:
            draws.seeded_by_calls.add(library)
        if _call.seed is None or library in draws.seeded_by_calls or world.scheduler is None:
            return self._real(*arguments, **keywords)
        if library not in _call.streams:
            _call.streams[library], draws.by_calls = _MAKERS[library](_call.seed), True
        return getattr(_call.streams[library], name)(*arguments, **keywords)


def _noting_entropy(real: Any, is_from_system: Callable[..., bool]) -> Any:
    @functools.wraps(real)
    def draw(*arguments: Any, **keywords: Any) -> Any:
        if here.thread is not None and is_from_system(*arguments, **keywords):
            draws.from_system = True
        return real(*arguments, **keywords)

    return draw


def replace_randomness() -> None:
    for library, module in (("random", random), ("numpy", np.random)):
        for name, value in list(vars(module).items()):
            if getattr(value, "__self__", None) is _SHARED[library]:
                setattr(module, name, _Function(library, value))
    seed_numpy = np.random.seed  # a plain function, unlike the others

    @functools.wraps(seed_numpy)
    def seed_and_note(seed: Any = None) -> None:
        if _call.seed is not None:
            draws.seeded_by_calls.add("numpy")
        seed_numpy(seed)

    vars(np.random)["seed"] = seed_and_note
    vars(os)["urandom"] = vars(random)["_urandom"] = _noting_entropy(os.urandom, lambda size: True)
    random_class: Any = random.Random
    random_class.seed = _noting_entropy(random.Random.seed, lambda own, a=None, version=2: a is None)
