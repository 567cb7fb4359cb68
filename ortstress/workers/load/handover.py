"""How a load's threads hand their results to the one that reports them: through plain lists, with no lock."""

from typing import TypeVar

T = TypeVar("T")


def take_all(items: list[T]) -> list[T]:
    """Empties a list that other threads only append to. What they append meanwhile stays for the next time."""
    taken = items[:]
    del items[: len(taken)]
    return taken
