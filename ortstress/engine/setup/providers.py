"""What set-up does for a provider: its name, the shapes that it takes and its share of the nodes."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np

from ortstress.engine.setup.references import Attempt
from ortstress.errors import BadInput, CannotRun
from ortstress.model.plan import SessionPlan
from ortstress.model.providers import CPU, names_a_library, provider_of
from ortstress.model.tensors import Value
from ortstress.scenario.inputs.maker import InputMaker, Recipe
from ortstress.scenario.inputs.shapes import axes_of
from ortstress.scenario.model_info import ModelInfo
from ortstress.scenario.rules import provider_name, unknown_provider
from ortstress.scenario.variant import Variant
from ortstress.text import plural
from ortstress.workers.providers import NO_PLUGIN, NO_SUCH_PACKAGE

# A message names this many operators.
_MOST_NAMED = 6


def resolved_provider(variant: Variant, name: str) -> str:
    provider = provider_name(variant.scenario.sessions[name])
    return str(variant.file(f"sessions.{name}.provider", provider)) if names_a_library(provider) else provider


def plugin_home(provider: str) -> str:
    """It imports nothing."""
    package = provider_of(provider).package.partition(".")[0]
    spec = PathFinder.find_spec(package) if package else None
    if spec is None or spec.origin is None:
        return ""
    return str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])


def blame_provider(variant: Variant, name: str, error: BadInput) -> None:
    """Raises, with the place in the scenario, if a worker's error is about the session's `provider`."""
    key, written = f"sessions.{name}.provider", variant.scenario.sessions[name].provider
    if str(error) == NO_SUCH_PACKAGE:
        variant.fail(key, f"{unknown_provider(written)} No package of that name is installed beside this ORT.")
    if str(error).startswith(NO_PLUGIN):
        variant.fail(key, str(error))


def with_fixed_dims(
    variant: Variant, plan: SessionPlan, model: ModelInfo, stored: Sequence[list[Value]] | None
) -> SessionPlan:
    """For a provider that needs it, each named dimension keeps the size that it has in the first input."""
    if not plan.traits.needs_fixed_shapes:
        return plan
    values = stored[0] if stored else InputMaker(variant, plan.name, model).make(Recipe(0))
    sizes = {
        dim: value.shape[axis]
        for info, value in zip(model.inputs.values(), values, strict=False)
        for axis, dim, _ in axes_of(info)
        if isinstance(value, np.ndarray) and axis < value.ndim and dim in (info.shape or ())
    }
    return dataclasses.replace(plan, fixed_dims=sizes, ranges=())


def libraries_of(attempts: Sequence[Attempt]) -> dict[int, str]:
    return {number: path for each in attempts for number, path in each.observation.answer.libraries.items()}


def _nodes_of(attempts: Sequence[Attempt]) -> dict[str, list[str]] | None:
    return next((each.observation.answer.nodes for each in attempts if each.observation.answer.nodes), None)


def operators_on_cpu(attempts: Sequence[Attempt]) -> dict[str, int]:
    """Of a session on another provider: how many nodes of each operator fell back."""
    return dict(Counter((_nodes_of(attempts) or {}).get(CPU, ())).most_common())


def require_a_node(plan: SessionPlan, attempts: Sequence[Attempt]) -> None:
    """Without one, a pass would say nothing about the provider."""
    nodes = _nodes_of(attempts)
    if nodes is not None and nodes.keys() == {CPU}:
        hint = " It needs fixed shapes, and only a dimension with a name can be fixed." * plan.traits.needs_fixed_shapes
        raise CannotRun(
            f"session {plan.name}: {plan.traits.label} took no node, so all {len(nodes[CPU]):,} fell back to the CPU: "
            f"{_listed(operators_on_cpu(attempts))}. Give it operators, types and shapes that it supports.{hint}"
        )


def provider_gaps(plan: SessionPlan, attempts: Sequence[Attempt]) -> Iterator[tuple[str, str]]:
    provider, nodes = plan.traits, _nodes_of(attempts)
    if provider.is_orts_own:
        return
    is_plugin = provider.is_controlled_as_loaded and (provider.library or provider.package)
    if is_plugin and not libraries_of(attempts):
        problem = (
            f"the library of {provider.label} is not controlled, so no thread stops in it and no write is watched."
        )
        yield "provider_not_controlled", f"{problem} That needs Linux with glibc, and a provider that uses no GPU."
    if nodes is None:
        problem = f"ORT does not say which nodes {provider.label} took, so all of them may have run on the CPU."
        yield "nodes_fell_back", f"{problem} ORT 1.24 and later say so."
    elif CPU in nodes:
        share = f"{len(nodes[CPU]):,} of {plural(sum(map(len, nodes.values())), 'node')}"
        remedy = "That is all there is to test, unless you change the model or `provider_options`."
        problem = f"{share} fell back from {provider.label} to the CPU: {_listed(operators_on_cpu(attempts))}."
        yield "nodes_fell_back", f"{problem} {remedy}"


def _listed(counts: Mapping[str, int]) -> str:
    named = [f"{count} {operator}" for operator, count in counts.items()]
    return ", ".join(named[:_MOST_NAMED]) + (", and more" if len(named) > _MOST_NAMED else "")
