"""How a program stands to what ORT promises."""

from typing import NamedTuple

PROMISED, UNSPECIFIED, MISUSE = "promised", "unspecified", "misuse"


class Breach(NamedTuple):
    # UNSPECIFIED or MISUSE.
    contract: str
    reason: str


def always_promised(plan: object, trial: object) -> None:
    """The `breach` of a step that no program can misuse."""
