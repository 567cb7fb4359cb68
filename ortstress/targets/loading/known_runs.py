"""Keeps what the Runs of the dry runs returned, so that a trial about the Python around them need not compute it again.

That holds for a large model that draws no random numbers and has no custom operator, on an input to which two
processes gave the same bytes. A trial that stops inside native code always makes real Runs.
"""

import hashlib
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ortstress.adapters.session_hook import Creation, listen
from ortstress.model.outline.chance import drawing_operator
from ortstress.model.outline.reading import read_outline
from ortstress.model.providers import CPU
from ortstress.model.sites import NO_SITE, PYTHON_MODULE, is_native, module_of
from ortstress.model.tensors import Array, digest_of
from ortstress.model.trial import Trial
from ortstress.targets.loading.prebuilt import Recipe, is_large, recipe_of

_MAX_KEPT_BYTES = 1 << 28


@dataclass
class KnownRuns:
    # By the digest of a recipe, and then by that of a request.
    answers: dict[str, dict[str, list[Array]]] = field(default_factory=dict)

    def agreeing_with(self, other: "KnownRuns") -> "KnownRuns":
        agreed = KnownRuns()
        for recipe, own in self.answers.items():
            others = other.answers.get(recipe, {})
            if all(digest_of(own[request]) == digest_of(others[request]) for request in own.keys() & others.keys()):
                agreed.answers[recipe] = {request: own[request] for request in own.keys() & others.keys()}
        return agreed

    def knows(self, recipe: Recipe) -> bool:
        return _digest_of(recipe) in self.answers


Answers = dict[str, list[Array]]
# Is given the session's answers, the request, its feed, and a function that makes the real Run.
Interceptor = Callable[[Answers, str, dict[str, Array], Callable[[], Any]], Any]


def is_about_python(trial: Trial) -> bool:
    """Whether it orders the user's lines, or looks at them, and has no interest in what happens inside a Run."""
    if trial.schedule is None or trial.audit is not None:
        return False
    stops = [preemption.at for preemption in trial.schedule.preemptions]
    if any(is_native(at.site) or at.instructions or at.address != NO_SITE for at in stops):
        return False
    orders_lines = trial.schedule.turns is not None or any(module_of(at.site) == PYTHON_MODULE for at in stops)
    return orders_lines or trial.lines_only


def note_runs(known_already: KnownRuns) -> KnownRuns:
    """In a fork. What it returns grows from here on."""
    known, kept_bytes = KnownRuns(), 0

    def note(answers: Answers, request: str, feed: dict[str, Array], run: Callable[[], Any]) -> Any:
        nonlocal kept_bytes
        before, outputs = digest_of(list(feed.values())), run()
        # An output that is its input changes with it, which a copy would not.
        is_apart = all(_is_plain(each) and not _overlaps(each, feed.values()) for each in outputs)
        is_new = request not in answers and kept_bytes < _MAX_KEPT_BYTES
        if is_apart and is_new and before == digest_of(list(feed.values())):
            answers[request] = [each.copy() for each in outputs]
            kept_bytes += sum(each.nbytes for each in outputs)
        return outputs

    _intercept_runs(known, lambda recipe: known_already.knows(recipe) or _is_worth_knowing(recipe), note)
    return known


def answer_known_runs(known: KnownRuns) -> None:
    """In a fork."""

    def answer(answers: Answers, request: str, feed: dict[str, Array], run: Callable[[], Any]) -> Any:
        return [each.copy() for each in answers[request]] if request in answers else run()

    if known.answers:
        _intercept_runs(known, known.knows, answer)


def _intercept_runs(known: KnownRuns, admits: Callable[[Recipe], bool], interceptor: Interceptor) -> None:
    """Beneath ORT's Python wrapper, so that a trial passes the same lines whether or not it computes."""
    from onnxruntime.capi._pybind_state import InferenceSession

    real_run = InferenceSession.run
    # By id, since a WeakKeyDictionary's own lines would be traced.
    sessions: dict[int, tuple[weakref.ref[Any], Answers]] = {}

    def on_creation(creation: Creation, create: Callable[[], None]) -> None:
        recipe = recipe_of(creation)
        create()
        native = creation.session._sess
        if recipe is not None and native.get_providers() == [CPU] and admits(recipe):
            sessions[id(native)] = weakref.ref(native), known.answers.setdefault(_digest_of(recipe), {})
            InferenceSession.run = run

    def run(native: Any, names: Any, feed: Any, options: Any) -> Any:
        reference, answers = sessions.get(id(native), (None, {}))
        # Run options can end a run, or make it write a trace.
        is_plain = options is None and type(feed) is dict and all(map(_is_plain, feed.values()))
        if reference is None or reference() is not native or not is_plain:
            return real_run(native, names, feed, options)
        request = repr([names, [(name, each.dtype.str) for name, each in feed.items()], digest_of([*feed.values()])])
        return interceptor(answers, request, feed, lambda: real_run(native, names, feed, options))

    listen(on_creation)


def _digest_of(recipe: Recipe) -> str:
    model = recipe.model if isinstance(recipe.model, bytes) else repr(recipe.model).encode()
    settings = repr([value for name, value in vars(recipe).items() if name != "model"])
    return hashlib.sha256(model + settings.encode()).hexdigest()


def _is_worth_knowing(recipe: Recipe) -> bool:
    if not is_large(recipe) or any(name == "register_custom_ops_library" for name, _ in recipe.calls):
        return False
    outline = read_outline(recipe.model if isinstance(recipe.model, bytes) else recipe.model[0])
    return outline is not None and not drawing_operator(outline)


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def _overlaps(array: Array, others: Iterable[Array]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)
