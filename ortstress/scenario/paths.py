"""Dotted keys, as `--set`, `matrix` and `when` use them. `*` stands for every name at its level."""

from collections.abc import Iterator

from ortstress.errors import suggest
from ortstress.scenario import limits
from ortstress.scenario.reader import fold
from ortstress.scenario.tree import Node

# Below these the names hold dots of their own, so the rest of the key is one name.
_FLAT = ("config", "provider_options", "matrix", "when", "custom_tags", "thresholds", "dims")
_NAMED = ("sessions", "actors")


def _next_name(entries: dict[str, Node], parts: list[str], parent: str) -> tuple[str, list[str]]:
    """The name that `parts` begins with, as the tree spells it, and the parts after it."""
    for length in range(len(parts), 0, -1) if parent not in _FLAT else [len(parts)]:
        wanted = ".".join(parts[:length])
        name = wanted if wanted in entries else next((n for n in entries if fold(n) == fold(wanted)), None)
        if name is not None:
            return name, parts[length:]
    length = len(parts) if parent in _FLAT else 1
    return ".".join(parts[:length]), parts[length:]


def assign(tree: Node, key: str, value: Node) -> Node:
    """A copy of the tree with the value set. The original, and what its aliases share, is untouched."""

    def into(node: Node, parts: list[str], parent: str) -> Node:
        if not parts:
            return value
        if isinstance(node.value, list) and parts[0].isdecimal() and int(parts[0]) < len(node.value):
            items = list(node.value)
            items[int(parts[0])] = into(items[int(parts[0])], parts[1:], "")
            return Node(items, node.place)
        if node.value is not None and not isinstance(node.value, dict):
            value.fail(key, f"there is no '{parts[0]}' below '{parent}'. Set '{parent}' as a whole.")
        entries = dict(node.value or {})
        name, rest = _next_name(entries, parts, parent)
        if parent in _NAMED and name not in (*entries, "*") and rest:
            value.fail(key, f"there is no '{name}' in {parent}. {suggest(name, entries)}")
        for each in list(entries) if name == "*" else [name]:
            entries[each] = into(entries.get(each, Node(None, value.place)), rest, fold(each))
        return Node(entries, node.place)

    if key.count(".") >= limits.NESTING:
        value.fail(f"{key[:40]}...", f"nested more than {limits.NESTING} deep. No scenario key needs that.")
    return into(tree, key.split("."), "")


def find(tree: Node, key: str) -> list[Node]:
    def below(node: Node, parts: list[str], parent: str) -> Iterator[Node]:
        if not parts:
            yield node
        elif isinstance(node.value, dict):
            name, rest = _next_name(node.value, parts, parent)
            for each in node.value if name == "*" else [name] if name in node.value else []:
                yield from below(node.value[each], rest, fold(each))
        elif isinstance(node.value, list) and parts[0].isdecimal() and int(parts[0]) < len(node.value):
            yield from below(node.value[int(parts[0])], parts[1:], "")

    return list(below(tree, key.split(".", limits.NESTING), ""))


def place_of(tree: Node, key: str) -> str:
    """Where the key stands, or else the nearest section around it."""
    parts = key.split(".", limits.NESTING)
    for length in range(len(parts), 0, -1):
        if found := find(tree, ".".join(parts[:length])):
            return found[0].place
    return tree.place
