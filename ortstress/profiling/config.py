"""What to collect from traces."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass

ALIASES = {"measure_memory": "track_allocations", "trace_execution": "track_call_hierarchy"}


@dataclass(frozen=True, init=False)
class ProfilingConfig:
    """Settings for per-operation statistics. They never affect a check."""

    enabled: bool
    auto_enable_in_debug: bool
    sampling_rate: float
    reservoir_size: int
    max_operations: int
    track_allocations: bool
    track_call_hierarchy: bool
    detailed_timing: bool
    custom_tags: Mapping[str, str]

    def __init__(
        self,
        *,
        enabled: bool = False,
        auto_enable_in_debug: bool = True,
        sampling_rate: float = 1.0,
        reservoir_size: int = 1000,
        max_operations: int = 10000,
        track_allocations: bool | None = None,
        track_call_hierarchy: bool | None = None,
        detailed_timing: bool = False,
        custom_tags: Mapping[str, str] | None = None,
        measure_memory: bool | None = None,
        trace_execution: bool | None = None,
    ) -> None:
        if not isinstance(sampling_rate, int | float) or not 0 <= sampling_rate <= 1:
            raise ValueError(f"sampling_rate must be from 0 to 1, not {sampling_rate!r}")
        for name, size in (("reservoir_size", reservoir_size), ("max_operations", max_operations)):
            if not isinstance(size, int) or size < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {size!r}")
        vars(self).update(
            enabled=enabled,
            auto_enable_in_debug=auto_enable_in_debug,
            sampling_rate=sampling_rate,
            reservoir_size=reservoir_size,
            max_operations=max_operations,
            track_allocations=_either("measure_memory", measure_memory, track_allocations),
            track_call_hierarchy=_either("trace_execution", trace_execution, track_call_hierarchy),
            detailed_timing=detailed_timing,
            custom_tags=dict(custom_tags or {}),
        )

    @property
    def active(self) -> bool:
        return self.enabled or (self.auto_enable_in_debug and sys.flags.dev_mode)

    @property
    def measure_memory(self) -> bool:
        return self.track_allocations

    @property
    def trace_execution(self) -> bool:
        return self.track_call_hierarchy


def _either(alias: str, by_alias: bool | None, by_name: bool | None) -> bool:
    given = {value for value in (by_alias, by_name) if value is not None}
    if len(given) > 1:
        raise ValueError(f"{alias} is another name for {ALIASES[alias]}, and they disagree: give one")
    return given.pop() if given else True
