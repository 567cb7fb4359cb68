"""Asks every live session what it is."""

from typing import Any

from ortstress.workers.sessions import Sessions

_REPORTED = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "execution_mode",
    "graph_optimization_level",
    "inter_op_num_threads",
    "intra_op_num_threads",
)


def read_state(sessions: Sessions) -> list[dict[str, Any]]:
    states = []
    for instance in list(sessions.live.values()):
        plan, session = instance.plan, instance.profiled
        options = dict(plan.options)
        # The C API cannot read options back.
        if hasattr(instance.bare(), "get_session_options"):
            actual = session.get_session_options()
            options |= {name: _plain(getattr(actual, name)) for name in _REPORTED}
        states.append(
            {
                "session": plan.name,
                "instance": instance.number,
                "model": plan.model,
                "guard": plan.guard,
                "options": options,
                "config": plan.config,
                "provider": plan.traits.name or plan.provider,
                "providers": session.get_providers(),
                "provider_options": session.get_provider_options(),
            }
        )
    return states


def _plain(value: Any) -> Any:
    return getattr(value, "name", value)
