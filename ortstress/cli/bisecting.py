"""`bisect`."""

import math
from pathlib import Path

from ortstress.campaign.bisect import Bisection
from ortstress.cases.confinement import Allowed
from ortstress.cases.record import is_case, open_case
from ortstress.cli.running import settings_from, tell
from ortstress.cli.values import option_value
from ortstress.engine.runtime import check_version, newest_release
from ortstress.errors import BadInput
from ortstress.scenario.schema import Seconds
from ortstress.scenario.sources import read_variants


def bisect_releases(
    target: str, good: str, bad: str, budget: str, settings: list[str] | None, allowed: Allowed
) -> None:
    ends = [check_version(good, "--good"), check_version(bad, "--bad")]
    good, bad = (newest_release() if end == "latest" else end for end in ends)
    if is_case(Path(target)) and settings:
        raise BadInput("--set changes a scenario, not a case. Give the case's scenario.yaml instead.")
    subject = (
        open_case(Path(target), allowed) if is_case(Path(target)) else read_variants(target, settings_from(settings))
    )
    verdict = Bisection(subject, option_value("--budget", budget, Seconds), tell).between(good, bad)
    tell("")
    if verdict.fixed:
        tell(f"Fixed in {verdict.newer}: the last release with this {verdict.kind} is {verdict.older}.")
    else:
        tell(f"Introduced in {verdict.newer}: the last release without this {verdict.kind} is {verdict.older}.")
    if verdict.untestable:
        tell(f"These lie between the two and could not be tested: {', '.join(verdict.untestable)}.")
    percent = min(99.9, math.floor(verdict.confidence * 1000) / 10)
    advice = " Raise --budget for more." if percent < 95 else ""
    tell(f"Confidence {percent:g}%, if no release hides the fault better than the ones that showed it.{advice}")
