"""Chooses which nodes to try keeping."""

from collections.abc import Callable, Iterable, Sequence

Nodes = tuple[int, ...]


def fewest(
    nodes: Nodes, guesses: Iterable[Sequence[int]], fails: Callable[[Nodes], bool], is_late: Callable[[], bool]
) -> Nodes:
    """A subset that still fails. Unless time ran out, it fails no longer without any one of its nodes.

    The guesses are tried first. Then comes delta debugging: keep one part, or else drop one, in ever more parts.
    """
    tried: set[Nodes] = set()

    def first_failing(candidates: Iterable[Nodes]) -> Nodes | None:
        for candidate in candidates:
            if is_late():
                break
            if 0 < len(candidate) < len(nodes) and candidate not in tried:
                tried.add(candidate)
                if fails(candidate):
                    return candidate
        return None

    nodes = first_failing(tuple(sorted(set(guess))) for guess in guesses) or nodes
    count = 2
    while len(nodes) > 1 and not is_late():
        parts = [nodes[len(nodes) * each // count : len(nodes) * (each + 1) // count] for each in range(count)]
        if smaller := first_failing(parts):
            nodes, count = smaller, 2
        elif smaller := first_failing(tuple(node for node in nodes if node not in part) for part in parts):
            nodes, count = smaller, max(2, count - 1)
        elif count >= len(nodes):
            break
        else:
            count = min(2 * count, len(nodes))
    return nodes
