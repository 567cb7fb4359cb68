"""Chooses what of the user's goes into a case, and says so."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ortstress.cases.layout import Kind, Layout, Part, lay_out, session_folder
from ortstress.engine.subject import Subject
from ortstress.model.tensors import NUMPY_TYPES, STRING
from ortstress.scenario.requests import has_requests
from ortstress.text import plural

_TITLES = {
    Kind.MODULE: "modules",
    Kind.CAPTURED: "arrays that the test captures",
    Kind.LIBRARY: "libraries",
    Kind.MODEL: "models",
    Kind.SIDE_FILE: "models",
    Kind.DATA: "files that the code read",
}
# Of modules and models. Data files are all named: any one may be a secret.
_MOST_NAMED = 12


@dataclass
class Contents:
    layout: Layout
    # They stay where they are, and the case refers to them.
    left_out: list[Part] = field(default_factory=list)
    # The sessions whose stored inputs are real requests, or were computed from them.
    with_requests: list[str] = field(default_factory=list)

    @property
    def lacks_inputs(self) -> bool:
        return any(part.kind is Kind.REQUEST for part in self.left_out)


def private_contents(subject: Subject) -> Contents:
    layout = lay_out(subject)
    layout.parts = [part for part in layout.parts if part.kind is Kind.LIBRARY and part.place.startswith("native/")]
    for name, session in layout.scenario.get("sessions", {}).items():
        if _is_builtin(subject, name):
            session["model"] = subject.variant.scenario.sessions[name].model
        _drop_hints(session, {"file", "value", "choices"})
    return Contents(layout)


def usual_contents(subject: Subject, needing_requests: Collection[str], include_data: bool) -> Contents:
    """Where it is not known that the fault needs a session's requests, they count as data."""
    layout = lay_out(subject)
    sessions = subject.variant.scenario.sessions
    real = [name for name, session in sessions.items() if name in needing_requests or has_requests(session)]
    contents = Contents(layout, with_requests=[name for name in real if name in needing_requests or include_data])
    parts, layout.parts = layout.parts, []
    for part in parts:
        is_withheld = part.session in real and part.session not in contents.with_requests
        if (part.kind is Kind.REQUEST and is_withheld) or (part.kind is Kind.DATA and not include_data):
            contents.left_out.append(part)
        # A request's own file never goes in: it may hold more than the model's inputs.
        elif part.kind is not Kind.REQUEST and not (part.kind is Kind.ARRAYS and is_withheld):
            layout.parts.append(part)
    for name in contents.with_requests:
        session = layout.scenario["sessions"][name]
        _drop_hints(session, {"file"})
        if _inputs_are_samples(subject, name):
            session["samples"] = [f"{session_folder(list(sessions).index(name))}/inputs-*.npz"]
    return contents


def _drop_hints(session: dict[str, Any], keys: set[str]) -> None:
    session.pop("samples", None)
    hints = session.pop("inputs", {}).items()
    if kept := {name: hint for name, hint in hints if keys.isdisjoint(hint)}:
        session["inputs"] = kept


def _inputs_are_samples(subject: Subject, name: str) -> bool:
    """Whether `ortstress run` on the case's scenario can read the stored inputs as samples."""
    inputs = subject.models[name].inputs.values()
    return all(
        each.is_tensor and not each.is_optional and each.element_type in (*NUMPY_TYPES, STRING) for each in inputs
    )


def _is_builtin(subject: Subject, name: str) -> bool:
    return subject.variant.scenario.sessions[name].model.lower().startswith("builtin:")


def sources_of(subject: Subject) -> list[Path]:
    """The user's own files behind a case, whether or not it holds them."""
    layout = lay_out(subject)
    ours = [name for name in subject.models if _is_builtin(subject, name)]
    parts = [part for part in layout.parts if part.kind is Kind.REQUEST or part.session not in ours]
    scenario = Path(subject.variant.tree.place.rpartition(":")[0])
    files = [part.source for part in parts if part.kind is not Kind.ARRAYS]
    return [*files, *layout.code_folders, *([scenario] if scenario.is_file() else [])]


def holdings(contents: Contents, subject: Subject, is_disguised: bool) -> list[str]:
    """A phrase for each sort of thing."""
    places: dict[str, list[str]] = {}
    for part in contents.layout.parts:
        is_ours = part.session is not None and (is_disguised or _is_builtin(subject, part.session))
        if part.kind in _TITLES and not is_ours:
            places.setdefault(_TITLES[part.kind], []).append(part.place)
    phrases = [f"{title}: {_listed(each, title == _TITLES[Kind.DATA])}" for title, each in places.items()]
    for name in contents.with_requests:
        arrays = [part.place for part in contents.layout.parts if part.kind is Kind.ARRAYS and part.session == name]
        inputs = [place for place in arrays if Path(place).name.startswith("inputs-")]
        what = f"{plural(len(inputs), 'real request')}, or values computed from them, with the answers"
        phrases.append(f"{what}: {_listed(inputs)}")
    return phrases


def omissions(contents: Contents) -> list[str]:
    data = [part.place for part in contents.left_out if part.kind is Kind.DATA]
    return [*data, *["real requests"] * contents.lacks_inputs]


def _listed(places: Sequence[str], in_full: bool = False) -> str:
    more = 0 if in_full else len(places) - _MOST_NAMED
    return ", ".join(places) if more <= 0 else f"{', '.join(places[:_MOST_NAMED])} and {more} more"
