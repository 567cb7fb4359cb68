"""Finds the installed packages that hold state which the calls share, from one serial run with every package traced."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType
from typing import Any

from ortstress.adapters.attempts import of_this_context
from ortstress.adapters.world import OURS, UserThread, world
from ortstress.model.code import FoundPackages
from ortstress.targets.accesses.log import CONTENTS, AccessLog, Effect, Key
from ortstress.targets.loading.loader import Loader
from ortstress.targets.points.trace_function import set_trace
from ortstress.targets.points.tracing import Tracer

# The scheduler has its own way with each of these, or they only compute.
NEVER_CONTROLLED = frozenset({*sys.stdlib_module_names, "", "__main__", "ortstress", "onnxruntime", "numpy", "anyio"})

# Within one of the program's calls: of each function, and of each line in one call of that. Logging is slow.
_MOST_CALLS = 16
_MOST_ROUNDS = 8


class EntryTracer(Tracer):
    """Only notes whether the calls enter any package that `PackageTracer` might find."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader.label_of, None, None)
        self.has_entered_a_package = False

    def start(self, thread: UserThread, makes_points: bool = True) -> None:
        keep_from_spinning = self._trace_function(thread, makes_points=False)

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            if not (self.has_entered_a_package or world.is_setting_up or _package_of(frame) in NEVER_CONTROLLED):
                self.has_entered_a_package = self._label_of(frame.f_code.co_filename) is None
            return keep_from_spinning(frame, event, argument)

        set_trace(on_call)


class PackageTracer(Tracer):
    """It makes no points. A package is followed only beneath controlled code: a web framework is no part of its app."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader.label_of, None, None)
        self._loader = loader
        self._accesses = AccessLog()
        self._calls = Counter[tuple[int, Hashable]]()

    def start(self, thread: UserThread, makes_points: bool = True) -> None:
        keep_from_spinning = self._trace_function(thread, makes_points=False)

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            inner = keep_from_spinning(frame, event, argument)
            key = id(frame.f_code), _party(thread)
            if world.is_setting_up or self._calls[key] == _MOST_CALLS or not self._is_followed(frame):
                return inner
            self._calls[key] += 1
            logged = self._accesses.following(inner or (lambda *event: None), lambda: _party(thread), lambda: 0)
            visits = Counter[int]()

            def on_event(frame: FrameType, event: str, argument: object) -> Any:
                visits[frame.f_lineno] += event == "line"
                if event == "return" or visits[frame.f_lineno] <= _MOST_ROUNDS:
                    logged(frame, event, argument)
                elif inner is not None:
                    inner(frame, event, argument)
                return on_event

            return on_event

        set_trace(on_call)

    def _is_followed(self, frame: FrameType) -> bool:
        if self._loader.label_of(frame.f_code.co_filename) is None and _package_of(frame) in NEVER_CONTROLLED:
            return False
        is_beneath, outer = False, frame
        while not outer.f_code.co_filename.startswith(OURS) and outer.f_back is not None:
            if outer.f_code.co_name == "<module>":
                return False  # an import runs once, whoever asks for it
            is_beneath |= self._loader.label_of(outer.f_code.co_filename) is not None
            outer = outer.f_back
        return is_beneath or self._loader.plan.app is None

    def packages(self) -> FoundPackages:
        log, label_of = self._accesses, self._loader.label_of
        parties: dict[Key, set[Hashable]] = defaultdict(set)
        for access in log.accesses:
            parties[access.key].add(access.visit.party)
        shared = [access for access in log.accesses if len(parties[access.key]) > 1]
        writers = {
            each.visit.package for each in shared if each.effect is Effect.CHANGES and not label_of(each.visit.file)
        }
        kinds = {
            type(log.objects[each.key[0]])
            for each in shared
            if each.key[1] == CONTENTS and (each.visit.package in writers or label_of(each.visit.file))
        }
        return FoundPackages(
            _uncontrolled(writers, label_of), _uncontrolled(set(map(_native_package, kinds)), label_of)
        )


def _party(thread: UserThread) -> Hashable:
    """Each call is one, and so is a started thread that works for no call."""
    return of_this_context.get() or thread


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _native_package(kind: type) -> str:
    """Of a class that an extension module defines: nothing shows what its methods change. Arrays are only data."""
    package = str(kind.__module__).partition(".")[0]
    if package in NEVER_CONTROLLED or hasattr(kind, "__array__"):
        return ""
    modules = [getattr(each, "__dict__", {}) for name, each in list(sys.modules.items()) if name.startswith(package)]
    extensions = [each for each in modules if str(each.get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))]
    return package if any(each.get(kind.__name__) is kind for each in extensions) else ""


def _uncontrolled(packages: set[str], label_of: Callable[[str], str | None]) -> tuple[str, ...]:
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in packages - NEVER_CONTROLLED}
    return tuple(sorted(name for name, file in files.items() if not (file and label_of(file))))
