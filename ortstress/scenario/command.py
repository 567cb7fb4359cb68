"""The few settings that a command has. It has no scenario file, so they all come from options."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import field

from ortstress.scenario.paths import assign
from ortstress.scenario.reader import read
from ortstress.scenario.schema import Known, Scenario, Search, Section
from ortstress.scenario.sources import Setting
from ortstress.scenario.tree import Node
from ortstress.scenario.variant import Variant


class _Settings(Section, frozen=True):
    name: str = ""
    seed: int = 0
    known: list[Known] = field(default_factory=list)
    search: Search = Search()


def variant_for(words: Sequence[str], settings: Sequence[Setting] = ()) -> Variant:
    tree = Node({}, "exec")
    for key, value in settings:
        tree = assign(tree, key, value)
    given = read(tree, _Settings)
    name = given.name or os.path.basename(words[0])
    scenario = Scenario(actors={}, name=name, seed=given.seed, known=given.known, search=given.search)
    variant = Variant(scenario, "", Path.cwd(), tree, tuple(given.known))
    if given.search.strategy not in ("auto", "explore"):
        variant.fail("search.strategy", "a command is always searched under a schedule. Use auto or explore.")
    if given.search.budget is not None and given.search.budget <= 0:
        variant.fail("search.budget", "must be longer than zero.")
    if any(entry.when for entry in given.known):
        variant.fail("known", "a command has no matrix. Remove `when`.")
    return variant
