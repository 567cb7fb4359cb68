"""The execution providers, and the traits that other code asks about in place of their names."""

import dataclasses
import functools
import os
import re
from dataclasses import dataclass

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"
QNN = "QNNExecutionProvider"


@dataclass(frozen=True)
class Provider:
    # ORT's name for it. Empty for a plugin that is not in the table, which tells its name when it is loaded.
    name: str
    short: str = ""
    # How it is loaded where ORT does not have it built in: from a plugin's package, or from its library.
    package: str = ""
    library: str = ""
    # What installs it.
    extra: str = ""
    # A session that has never run works in a fork of the process that created it.
    can_fork: bool = False
    # Its work goes to a GPU, through a driver whose threads and memory cannot be controlled. Then neither is it.
    leaves_process: bool = False
    # It takes no node that has an open dimension.
    needs_fixed_shapes: bool = False
    # Its option `profiling_level` makes it write a profile of its own, as profiling/qnn.py reads it.
    has_own_profile: bool = False
    captures_graphs: bool = False
    # It multiplies float32 as TF32, unless its option `use_tf32` is 0.
    uses_tf32: bool = False
    # Two sessions must not use its device at once.
    needs_device_lock: bool = False
    # An option, its value, and the other option that makes it needless.
    default_option: tuple[str, str, str] | None = None

    @property
    def is_orts_own(self) -> bool:
        """Its kernels are ORT's own for the CPU, which run on ORT's pools and load nothing."""
        return self.name == CPU

    @property
    def is_controlled_as_loaded(self) -> bool:
        """Its libraries and their threads come under the scheduler when ORT loads them."""
        return not (self.is_orts_own or self.leaves_process)

    @property
    def label(self) -> str:
        return self.name or self.package or os.path.basename(self.library)

    def with_defaults(self, options: dict[str, str]) -> dict[str, str]:
        if self.default_option is None or self.default_option[2] in options:
            return options
        return {self.default_option[0]: self.default_option[1]} | options


PROVIDERS = (
    Provider(CPU, "cpu", can_fork=True),
    Provider(CUDA, "cuda", leaves_process=True, captures_graphs=True, uses_tf32=True),
    Provider(
        WEBGPU,
        "webgpu",
        package="onnxruntime_ep_webgpu",
        extra="webgpu",
        leaves_process=True,
        captures_graphs=True,
        needs_device_lock=True,
    ),
    Provider(
        QNN,
        "qnn",
        package="onnxruntime_qnn",
        extra="qnn",
        needs_fixed_shapes=True,
        has_own_profile=True,
        default_option=("backend_type", "htp", "backend_path"),
    ),
    Provider("OpenVINOExecutionProvider", "openvino", package="onnxruntime_ep_openvino", extra="openvino"),
    Provider("TensorrtExecutionProvider", leaves_process=True, uses_tf32=True),
    Provider("DnnlExecutionProvider"),
    Provider("XnnpackExecutionProvider"),
    Provider("ACLExecutionProvider"),
)
SHORT_NAMES = {provider.short: provider.name for provider in PROVIDERS if provider.short}


def names_a_library(written: str) -> bool:
    return os.sep in written or bool(re.search(r"\.(so(\.\d+)*|dylib)$", written))


def names_a_package(written: str) -> bool:
    is_orts_name = written.endswith("ExecutionProvider")
    return not (is_orts_name or names_a_library(written)) and all(map(str.isidentifier, _module(written).split(".")))


def full_name(written: str) -> str:
    """ORT's name for a provider of the table, however it is written. Any other text stays as it is."""
    short = written.lower().removesuffix("executionprovider")
    by_package = {provider.package: provider.name for provider in PROVIDERS if provider.package}
    return SHORT_NAMES.get(short) or by_package.get(_module(written).lower(), written)


@functools.cache
def provider_of(name: str) -> Provider:
    """`name` is ORT's, or a plugin's package, or the path of a plugin's library."""
    if names_a_library(name):
        # ORT's makers call a plugin's file after its provider.
        short = os.path.basename(name).removeprefix("libonnxruntime_providers_").partition(".")[0]
        is_listed = short in SHORT_NAMES and os.path.basename(name).startswith("libonnxruntime_providers_")
        known = provider_of(SHORT_NAMES[short]) if is_listed else Provider("")
        return dataclasses.replace(known, package="", library=name)
    if names_a_package(name):
        return Provider("", package=_module(name))
    # Nearly all of ORT's other providers are for a GPU or an accelerator.
    return next((provider for provider in PROVIDERS if provider.name == name), Provider(name, leaves_process=True))


def _module(package: str) -> str:
    return package.replace("-", "_")
