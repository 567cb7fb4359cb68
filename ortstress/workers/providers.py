"""Loads a session's provider: one that ORT has built in, or a plugin."""

import functools
import importlib
import os
import sys
from typing import Any

from ortstress.errors import BadInput, CannotRun, Unavailable
from ortstress.model.providers import CUDA, WEBGPU, Provider
from ortstress.scheduler.libraries import follow_loads
from ortstress.workers.drivers.base import one_line
from ortstress.workers.graphs.availability import require_cuda, webgpu_device

# A BadInput that begins with one of these is about the scenario's `provider`.
NO_SUCH_PACKAGE, NO_PLUGIN = "no such package", "it is no plugin provider"


@functools.cache
def load_provider(provider: Provider, plugin_home: str) -> Any:
    """Returns the device to add to a session's options, or None if ORT takes the provider by its name."""
    if provider.is_orts_own:
        return None
    import onnxruntime as ort

    if provider.is_controlled_as_loaded:
        follow_loads()
    if provider.library:
        return _register(ort, provider, provider.name or _registration_name(provider.library), provider.library)
    if provider.name == CUDA:
        return require_cuda(ort)
    if provider.name in ort.get_available_providers() and not _devices_of_plugins(ort, provider.name):
        return None
    if provider.name == WEBGPU:
        return webgpu_device(ort)
    plugin = _import_plugin(ort, provider, plugin_home)
    name = plugin.get_ep_name() if hasattr(plugin, "get_ep_name") else provider.name or provider.package
    return _register(ort, provider, name, os.fspath(plugin.get_library_path()))


def _registration_name(library: str) -> str:
    return os.path.basename(library).partition(".")[0]


def _devices_of_plugins(ort: Any, name: str) -> list[Any]:
    """A plugin that the user's code has registered is listed as available, but ORT does not take it by its name."""
    devices: list[Any] = getattr(ort, "get_ep_devices", list)()
    return [device for device in devices if device.ep_name == name and "library_path" in device.ep_metadata]


def _import_plugin(ort: Any, provider: Provider, home: str) -> Any:
    missing = f"this ORT build has no {provider.name}. It has: {', '.join(ort.get_available_providers())}."
    if not provider.package:
        raise Unavailable(missing)
    # Last, so that the interpreter's own copy wins. A cached release of ORT has none.
    path, sys.path = sys.path, [*sys.path, *filter(None, [home])]
    try:
        plugin = importlib.import_module(provider.package)
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{provider.package}.".startswith(f"{error.name}.")
        if not is_absent:
            raise CannotRun(f"the package {provider.package} cannot be imported: {one_line(error)}") from error
        if provider.extra:
            raise Unavailable(f"{missing} {_installing(provider)}") from error
        raise BadInput(NO_SUCH_PACKAGE) from error
    finally:
        sys.path = path
    if not hasattr(plugin, "get_library_path"):
        raise BadInput(f"{NO_PLUGIN}: {provider.package} has no get_library_path(). Give the path of its library.")
    return plugin


def _installing(provider: Provider) -> str:
    return (
        f"Install ortstress with the extra {provider.extra} in place of cpu, or give --python an environment with it."
    )


def _register(ort: Any, provider: Provider, name: str, library: str) -> Any:
    if not hasattr(ort, "register_execution_provider_library"):
        raise Unavailable(f"ORT {ort.__version__} cannot load a plugin provider: that needs 1.23.")
    if not _devices_from(ort, library):
        try:
            ort.register_execution_provider_library(name, library)
        except Exception as error:
            advice = "Give a library that exports CreateEpFactories, and is built for this ORT."
            raise BadInput(f"{NO_PLUGIN}, says ORT {ort.__version__}: {one_line(error)}\n  {advice}") from error
    devices = _devices_from(ort, library) or [each for each in ort.get_ep_devices() if each.ep_name == name]
    if not devices:
        remedy = "Check that its hardware and its driver are installed."
        raise Unavailable(f"the plugin {os.path.basename(library)} finds no device on this machine. {remedy}")
    return devices[0]


def _devices_from(ort: Any, library: str) -> list[Any]:
    paths = [(device, device.ep_metadata.get("library_path")) for device in ort.get_ep_devices()]
    return [device for device, path in paths if path and os.path.realpath(path) == os.path.realpath(library)]


def nodes_by_provider(session: Any) -> dict[str, list[str]] | None:
    """The operator of each node, once the graph is optimised. None where ORT cannot say, as before 1.24."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    nodes: dict[str, list[str]] = {}
    try:
        for part in session.get_provider_graph_assignment_info():
            nodes.setdefault(part.ep_name, []).extend(node.op_type for node in part.get_nodes())
    except Exception:  # the scenario has turned the record off
        return None
    return nodes or None
