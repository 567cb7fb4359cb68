"""A provider's own profile, as QNN writes one, holds every run once and no torn record."""

from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, GaveUp, Symptom

_CHECK = "provider profile"
_FORKED = GaveUp(_CHECK, "a forked child writes to its parent's profile, so that was not judged. Leave out `fork`.")
_NOT_COUNTED = GaveUp(
    _CHECK,
    "it is not known how many graphs a run executes, so its records were read and not counted. "
    "Use ORT 1.24 or later, and a model without If, Loop or Scan.",
)


def check_provider_profiles(evidence: Evidence) -> Iterator[Symptom | GaveUp]:
    for profile in evidence.history.provider_profiles:
        plan = evidence.plan.sessions.get(profile.session)
        if plan is None:
            continue  # a session that the worker keeps for another plan
        whose = f"the profile of {plan.traits.label}"
        if plan.serial_profile_problem:
            problem = f"{whose} is not as expected even after one serial run: {plan.serial_profile_problem}."
            yield GaveUp(_CHECK, f"{problem} Please report this, with the provider's version.")
        elif any(step.action.forks for step in evidence.trial.steps):
            yield _FORKED
        elif profile.torn:
            yield Symptom("trace_invalid", "torn provider record", f"{whose} has a torn record: {profile.torn}")
        elif profile.problem:
            yield Symptom("trace_incomplete", "provider totals", f"{whose} does not add up: {profile.problem}")
        elif not profile.is_counted:
            yield _NOT_COUNTED
