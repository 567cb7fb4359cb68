"""The user's real requests in a scenario: a session's samples, and the files of its inputs."""

import dataclasses

from msgspec.structs import replace

from ortstress.model.trial import Step
from ortstress.scenario.program import lanes_of
from ortstress.scenario.schema import Session
from ortstress.scenario.variant import Variant


def has_requests(session: Session) -> bool:
    return bool(session.samples) or any(hint.file for hint in session.inputs.values())


def without_requests(variant: Variant, name: str) -> Variant:
    session = variant.scenario.sessions[name]
    hints = {key: hint for key, hint in session.inputs.items() if not hint.file}
    return with_session(variant, name, replace(session, samples=[], inputs=hints))


def with_session(variant: Variant, name: str, session: Session) -> Variant:
    scenario = replace(variant.scenario, sessions=variant.scenario.sessions | {name: session})
    return dataclasses.replace(variant, scenario=scenario)


def takes_input_of(step: Step, variant: Variant, name: str) -> bool:
    names = {name, *lanes_of(variant, name).values()}
    return step.action.takes_input and step.action.uses_session and step.session in names
