"""Keeps what the Runs of the dry runs returned, so that a trial about the Python around them need not compute it again.

That holds for a large model that draws no random numbers and has no custom operator, on an input to which two
processes gave the same bytes. A trial that stops inside native code always makes real Runs.
"""

import contextlib
import hashlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ortstress.adapters.session_hook import Creation, RunCall, listen, listen_to_runs, listening, listening_to_runs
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


class _Sessions:
    """Which live sessions have answers. One that has been given other providers, or torn down by hand, has none."""

    def __init__(self, known: KnownRuns, admits: Callable[[Recipe], bool]) -> None:
        self._known = known
        self._admits = admits
        self._recipes: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def on_creation(self, creation: Creation, create: Callable[[], None]) -> None:
        recipe = recipe_of(creation)
        create()
        if recipe is not None and creation.session.get_providers() == [CPU] and self._admits(recipe):
            self._recipes[creation.session._sess] = _digest_of(recipe)
            self._known.answers.setdefault(_digest_of(recipe), {})

    def answers_of(self, session: Any) -> dict[str, list[Array]] | None:
        native = vars(session).get("_sess")
        return self._known.answers[self._recipes[native]] if native is not None and native in self._recipes else None

    def wants(self, session: Any) -> bool:
        return self.answers_of(session) is not None


def is_about_python(trial: Trial) -> bool:
    """Whether it stops at the user's lines, or looks at them, and has no interest in what happens inside a Run."""
    if trial.schedule is None or trial.audit is not None:
        return False
    stops = [preemption.at for preemption in trial.schedule.preemptions]
    if any(is_native(at.site) or at.instructions or at.address != NO_SITE for at in stops):
        return False
    return trial.lines_only or any(module_of(at.site) == PYTHON_MODULE for at in stops)


@contextlib.contextmanager
def noting_runs(known_already: KnownRuns) -> Iterator[KnownRuns]:
    known, kept_bytes = KnownRuns(), 0
    sessions = _Sessions(known, lambda recipe: known_already.knows(recipe) or _is_worth_knowing(recipe))

    def note(call: RunCall, run: Callable[[], Any]) -> Any:
        nonlocal kept_bytes
        request, answers = _request_of(call), sessions.answers_of(call.session)
        outputs = run()
        if request and answers is not None and kept_bytes < _MAX_KEPT_BYTES and request == _request_of(call):
            # An output that is its input changes with it, which a copy would not.
            is_apart = all(_is_plain(each) and not _overlaps(each, call.feed.values()) for each in outputs)
            if is_apart and request not in answers:
                answers[request] = [each.copy() for each in outputs]
                kept_bytes += sum(each.nbytes for each in outputs)
        return outputs

    with listening(sessions.on_creation), listening_to_runs(note, sessions.wants):
        yield known


def answer_known_runs(known: KnownRuns) -> None:
    """In a fork."""
    sessions = _Sessions(known, known.knows)

    def answer(call: RunCall, run: Callable[[], Any]) -> Any:
        outputs = (sessions.answers_of(call.session) or {}).get(_request_of(call))
        return run() if outputs is None else [each.copy() for each in outputs]

    if known.answers:
        listen(sessions.on_creation)
        listen_to_runs(answer, sessions.wants)


def _digest_of(recipe: Recipe) -> str:
    model = recipe.model if isinstance(recipe.model, bytes) else repr(recipe.model).encode()
    settings = repr([value for name, value in vars(recipe).items() if name != "model"])
    return hashlib.sha256(model + settings.encode()).hexdigest()


def _is_worth_knowing(recipe: Recipe) -> bool:
    if not is_large(recipe) or any(name == "register_custom_ops_library" for name, _ in recipe.calls):
        return False
    outline = read_outline(recipe.model if isinstance(recipe.model, bytes) else recipe.model[0])
    return outline is not None and not drawing_operator(outline)


def _request_of(call: RunCall) -> str:
    """Empty for all but a plain run on plain arrays. Run options can end a run, or make it write a trace."""
    feed, names = call.feed, call.arguments.get("output_names")
    if call.method != "run" or call.arguments.get("run_options") is not None or type(feed) is not dict:
        return ""
    if not all(map(_is_plain, feed.values())):
        return ""
    return repr([names, [(name, value.dtype.str) for name, value in feed.items()], digest_of(list(feed.values()))])


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def _overlaps(array: Array, others: Any) -> bool:
    return any(np.may_share_memory(array, other) for other in others)
