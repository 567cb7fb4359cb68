"""How a session was set up, as far as a scenario can say it, and what it cannot."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ortstress.live.target import Message
from ortstress.live.wrap.watched import Watched
from ortstress.model.outline.side_files import FOLDER_KEYS
from ortstress.model.providers import CPU, provider_of
from ortstress.profiling.twins import COMPILE_KEY, ON_CPU

# Provider options that hold an address, which means nothing in another process.
_ADDRESS_OPTION = re.compile("user_compute_stream|gpu_external_|_bytestream|webgpu(Instance|Device)|dawnProcTable")
# The side files lie beside the recorded model, and a stress run must not write over the program's compiled one.
_SPENT_KEYS = (*FOLDER_KEYS, COMPILE_KEY)


def settings_of(watched: Watched) -> Message:
    assert watched.twins is not None
    provider, *others = [name for name in watched.twins.providers if name not in ON_CPU] or [CPU]
    given = _given_options(watched, provider)
    addresses = [key for key in given if _ADDRESS_OPTION.search(key)]
    not_kept = [
        *(f"the provider option {key}, which holds an address" for key in addresses),
        *(f"the provider {name}, since a scenario's session has one provider" for name in others),
        *_other_losses(watched, provider),
    ]
    config = {key: value for key, value in watched.calls_of("add_session_config_entry") if key not in _SPENT_KEYS}
    options = {key: str(value) for key, value in given.items() if key not in addresses}
    provider = _as_a_scenario_names_it(provider)
    return {"provider": provider, "given_provider_options": options, "config": config, "not_kept": not_kept}


def _given_options(watched: Watched, provider: str) -> Mapping[str, Any]:
    """Those that the program gave. The ones that ORT reports cannot always be given back to it."""
    assert watched.twins is not None
    asked, options = watched.twins.arguments["providers"], watched.twins.arguments["provider_options"]
    if asked:  # ORT then ignores the providers of the SessionOptions
        pairs = list(zip(asked, options, strict=False)) if options else [x for x in asked if isinstance(x, tuple)]
    else:
        pairs = [_name_and_options(*each) for each in watched.calls_of("add_provider")]
        pairs += [_name_and_options(*each) for each in watched.calls_of("add_provider_for_devices")]
    given: Mapping[str, Any] = dict(pairs).get(provider, {})
    return given


def _name_and_options(which: Any, options: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    return which if isinstance(which, str) else which[0].ep_name, options


def _devices_of(provider: str) -> list[Any]:
    import onnxruntime

    return [each for each in getattr(onnxruntime, "get_ep_devices", list)() if each.ep_name == provider]


def _as_a_scenario_names_it(provider: str) -> str:
    """A plugin by its library, unless that is the package which a worker would load anyway."""
    library: str = next(filter(None, (each.ep_metadata.get("library_path") for each in _devices_of(provider))), "")
    is_usual = provider_of(provider).package in library.split(os.sep)[1:]
    return provider if is_usual or not library else os.path.abspath(library)


def _other_losses(watched: Watched, provider: str) -> Iterator[str]:
    devices = _devices_of(provider)
    if len(devices) > 1 and watched.calls_of("add_provider_for_devices"):
        yield f"which of the {len(devices)} devices of {provider} it used"
    for method in ("add_free_dimension_override_by_name", "add_free_dimension_override_by_denotation"):
        for name, size in watched.calls_of(method):
            yield f"the override of the free dimension {name} by {size}"
    assert watched.twins is not None
    if disabled := watched.twins.arguments["disabled_optimizers"]:
        yield f"its disabled optimizers, {', '.join(sorted(disabled))}"
