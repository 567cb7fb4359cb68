"""How a program stands to what ORT promises."""

from typing import NamedTuple

PROMISED, UNSPECIFIED, MISUSE = "promised", "unspecified", "misuse"
# The program runs the user's own code, which is not ORT's to answer for.
USER_CODE = "user_code"


class Breach(NamedTuple):
    # UNSPECIFIED, MISUSE or USER_CODE.
    contract: str
    reason: str


def always_promised(plan: object, trial: object) -> None:
    """The `breach` of a step that no program can misuse."""
