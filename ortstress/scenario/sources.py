"""From a file, a bundled name or a model, and `--set` options, to the variants of a scenario."""

import dataclasses
import functools
import io
import itertools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

from ortstress.errors import BadInput, suggest
from ortstress.scenario import limits
from ortstress.scenario.catalog import bundled_scenarios
from ortstress.scenario.model_info import MODEL_SUFFIXES
from ortstress.scenario.paths import assign, find, place_of
from ortstress.scenario.reader import fold, read
from ortstress.scenario.rules import check_rules
from ortstress.scenario.schema import Known, Scenario
from ortstress.scenario.tree import NEEDS_MAPPING, Node, parse_tree, read_tree
from ortstress.scenario.variant import Variant

Setting = tuple[str, Node]


def parse_setting(text: str, option: str = "--set") -> Setting:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise BadInput(f"{option} {text}: write dotted.key=value, as in sessions.main.guard=drain.")
    return key.strip(), parse_tree(value, option)


def tree_of(data: Any, source: str) -> Node:
    """For a scenario, or one value, that is given in Python."""

    def node_of(value: Any) -> Node:
        if isinstance(value, dict):
            return Node({key: node_of(item) for key, item in value.items()}, source)
        if isinstance(value, list | tuple):
            return Node([node_of(item) for item in value], source)
        if value is None or isinstance(value, str):
            return Node(value, source, quoted=True)
        return Node(str(value).lower(), source)

    return node_of(msgspec.to_builtins(data, str_keys=True, enc_hook=os.fspath))


def read_source(source: str | Path) -> tuple[Node, Path]:
    """The scenario's tree, and the file that it stands for."""
    path = Path(source).expanduser()
    if not path.is_file():
        bundled = bundled_scenarios()
        if str(source) not in bundled:
            advice = "It is a folder; for a case, use `ortstress replay`." if path.is_dir() else ""
            raise BadInput(
                f"{source}: no such file or bundled scenario. {advice or suggest(Path(source).stem, bundled)}"
            )
        path = bundled[str(source)]
    if path.suffix.lower() in MODEL_SUFFIXES:
        from ortstress.scenario.suite import suite_for

        return tree_of(suite_for(path), str(path)), path
    return read_tree(path), path


def read_variants(source: str | Path, settings: Sequence[Setting] = ()) -> list[Variant]:
    return variants_of(*read_source(source), settings)


def variants_of(tree: Node, path: Path, settings: Sequence[Setting] = ()) -> list[Variant]:
    if tree.value is None:
        tree.fail("", "the scenario is empty. It needs `sessions` and `actors`: see docs/reference.md.")
    if not isinstance(tree.value, dict):
        tree.fail("", NEEDS_MAPPING)
    for key, value in settings:
        tree = assign(tree, key, value)
    assert isinstance(tree.value, dict)
    axes = _axes(tree, [key for key, _ in settings])
    # Keys that begin with x- or a dot are there to hold anchors.
    kept = {k: v for k, v in tree.value.items() if fold(k) != "matrix" and not k.startswith(("x-", "."))}
    variants: list[Variant] = []
    for cell in itertools.product(*axes.values()):
        varied = Node(kept, tree.place)
        # --set has the last word, also over a matrix key with a `*` in it.
        for key, value in [*zip(axes, cell, strict=True), *settings]:
            if fold(key.split(".")[0]) != "matrix":
                varied = assign(varied, key, value)
        scenario = read(varied, Scenario)
        scenario = msgspec.structs.replace(scenario, name=scenario.name or path.stem)
        variant = Variant(scenario, _label(list(axes), cell), path.parent, varied)
        check_rules(variant)
        known = _known_in(variant)
        if all(scenario != other.scenario for other in variants):
            variants.append(dataclasses.replace(variant, known=known))
    if not variants[0].scenario.sessions and any(value.place == "--provider" for _, value in settings):
        raise BadInput("--provider is for a scenario's `sessions`, and there are none. Choose it in your code instead.")
    return variants


def _axes(tree: Node, overridden: Sequence[str]) -> dict[str, list[Node]]:
    matrix = next(iter(find(tree, "matrix")), Node(None, ""))
    if matrix.value is not None and not isinstance(matrix.value, dict):
        matrix.fail("matrix", "needs entries such as `sessions.main.guard: [none, drain]`.")
    if len(matrix.value or ()) > limits.MATRIX_KEYS:
        matrix.fail("matrix", f"has over {limits.MATRIX_KEYS} keys, which is the limit. Move those that do not vary.")
    axes = {}
    for key, values in (matrix.value or {}).items():
        if values.value == []:
            values.fail(f"matrix.{key}", "has no values. Give at least one.")
        if fold(key) not in map(fold, overridden):
            axes[key] = values.value if isinstance(values.value, list) else [values]
    size = math.prod(map(len, axes.values()))
    if size > limits.VARIANTS:
        matrix.fail("matrix", f"has {size:,} combinations, and the limit is {limits.VARIANTS}. Split it.")
    return axes


def _label(keys: list[str], cell: Sequence[Node]) -> str:
    short = [key.rsplit(".", 1)[-1] for key in keys]
    names = [name if short.count(name) == 1 else key for key, name in zip(keys, short, strict=True)]
    return " ".join(f"{name}={_brief(value.plain())}" for name, value in zip(names, cell, strict=True))


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return "+".join(key if isinstance(item, dict) else f"{key}:{_brief(item)}" for key, item in value.items())
    return "+".join(map(_brief, value)) if isinstance(value, list) else str(value)


def _known_in(variant: Variant) -> tuple[Known, ...]:
    """Compares by meaning: a value holds if setting it would change nothing, for some name under a `*`."""
    place = place_of(variant.tree, "known")
    # Each value costs a reading of the scenario, which must not take in all the entries again.
    tree = assign(variant.tree, "known", Node(None, place))
    current = _with_default_guards(msgspec.structs.replace(read(tree, Scenario), name=variant.scenario.name))

    @functools.cache
    def holds(key: str, text: str) -> bool:
        head, star, tail = key.partition(".*")
        names = [name for node in find(tree, head) for name in node.plain() or ()] if star else []
        keys = [f"{head}.{name}{tail}" for name in names] or [key]
        changed = [read(assign(tree, each, Node(text, place)), Scenario) for each in keys]
        return any(_with_default_guards(msgspec.structs.replace(c, name=current.name)) == current for c in changed)

    def applies(entry: Known) -> bool:
        # Lists, not generators, so that every entry is checked for mistakes.
        verdicts = [[holds(key, text) for text in texts] for key, texts in entry.when.items()]
        return all(map(any, verdicts))

    return tuple(filter(applies, variant.scenario.known))


def _with_default_guards(scenario: Scenario) -> Scenario:
    replace = msgspec.structs.replace
    sessions = {name: replace(session, guard=session.guard or "none") for name, session in scenario.sessions.items()}
    return replace(scenario, sessions=sessions)


def to_yaml(data: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = None
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    yaml.width = 110
    yaml.dump(data, text)
    return text.getvalue()


def tree_as_yaml(tree: Node, settings: Sequence[Setting]) -> str:
    def retyped(value: Any) -> Any:
        """A tree holds only text, which YAML would put in quotes."""
        if isinstance(value, dict):
            return {key: retyped(item) for key, item in value.items()}
        if isinstance(value, list):
            return [retyped(item) for item in value]
        is_integer = isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]*", value)
        return int(value) if is_integer else {"true": True, "false": False}.get(value, value)

    for key, value in settings:
        tree = assign(tree, key, value)
    return to_yaml(retyped(tree.plain()))


def scenario_data(scenario: Scenario) -> dict[str, Any]:
    """The scenario as a person would write it."""
    data: dict[str, Any] = msgspec.to_builtins(scenario)
    for name, actor in scenario.actors.items():
        steps = [(kind, action.settings) for step in actor.steps for kind, action in step.items()]
        data["actors"][name]["steps"] = [{kind: settings} if settings else kind for kind, settings in steps]
    return {"name": data.pop("name", "")} | data
