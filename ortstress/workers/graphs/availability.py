"""Finds a GPU, or says exactly what is missing. ORT's own answers do not look for a device."""

import ctypes
import functools
import glob
import os
import re
from pathlib import Path
from typing import Any

from ortstress.errors import Unavailable
from ortstress.model.providers import CUDA

_INSTALL_CUDA = "Install ortstress with the extra cuda12 or cuda13 in place of cpu."
_SOFTWARE_VULKAN = "With no GPU, install a software Vulkan driver and set VK_ICD_FILENAMES to it: see docs/load.md."


def cuda_problems(ort: Any) -> list[str]:
    """Everything that stands between this ORT and a CUDA device, each with its remedy."""
    if CUDA not in ort.get_available_providers():
        return [f"no CUDA provider: ORT {ort.__version__} here is a build without it. {_INSTALL_CUDA}"]
    major = int(str(getattr(ort, "cuda_version", "") or 0).split(".")[0])
    return [problem for problem in (_driver_problem(major), _library_problem(ort, major)) if problem]


def _driver_problem(major: int) -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "missing driver: libcuda.so.1 was not found. Install NVIDIA's driver, on a machine with a GPU."
    version, devices = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value // 1000 < major:
        return (
            f"CUDA major mismatch: this ORT is built for CUDA {major}, and the driver supports up to "
            f"CUDA {version.value // 1000}. Update the driver, or use the extra cuda{version.value // 1000}."
        )
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(devices))
    if status or not devices.value:
        return f"no device: the driver sees no GPU (status {status}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    return ""


def _library_problem(ort: Any, major: int) -> str:
    capi = Path(ort.__file__).parent / "capi"
    provider = capi / "libonnxruntime_providers_cuda.so"
    if not provider.exists():
        return ""
    wanted = [f"libcudart.so.{major}", f"libcublas.so.{major}", f"libcublasLt.so.{major}", "libcurand.so.10"]
    # The copies in NVIDIA's wheels, unless the environment points at a whole set of its own.
    if hasattr(ort, "preload_dlls") and not _is_on_library_path(*wanted, "libcudnn.so.9"):
        ort.preload_dlls()
    missing = [name for name in wanted if not _loads(name)]
    if not missing:
        return ""
    installed = glob.glob(f"{glob.escape(str(capi.parent.parent))}/nvidia/*/lib/libcudart.so.*")
    others = {int(found[1]) for path in installed if (found := re.search(r"\.so\.(\d+)$", path))} - {major}
    if others and wanted[0] in missing:
        return (
            f"CUDA major mismatch: this ORT is built for CUDA {major}, and the installed libraries are "
            f"CUDA {max(others)}. Install the extra cuda{major} into a new environment."
        )
    return f"missing libraries: {', '.join(missing)} did not load. Install the extra cuda{major}."


def _is_on_library_path(*libraries: str) -> bool:
    folders = list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    return all(any(Path(folder, library).exists() for folder in folders) for library in libraries)


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


@functools.cache
def require_cuda(ort: Any) -> None:
    if problems := cuda_problems(ort):
        raise Unavailable("no usable CUDA GPU.\n  " + "\n  ".join(problems))


@functools.cache
def webgpu_device(ort: Any) -> Any:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError as error:
        raise Unavailable("no WebGPU provider. Install ortstress with the extra webgpu.") from error
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    if not devices:
        raise Unavailable(f"no WebGPU adapter. {_SOFTWARE_VULKAN}")
    _require_adapter(ort, devices[0])
    return devices[0]


def _require_adapter(ort: Any, device: Any) -> None:
    """A software adapter is listed whether or not a driver exists; only a session finds out."""
    # y = Identity(x), for one float: the smallest model that ORT loads.
    value = b"\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x01"
    graph = b"\x0a\x10\x0a\x01x\x12\x01y\x22\x08Identity\x12\x01g"
    graph += b"\x5a\x0f\x0a\x01x" + value + b"\x62\x0f\x0a\x01y" + value
    model = b"\x08\x08\x3a" + bytes([len(graph)]) + graph + b"\x42\x02\x10\x11"
    options = ort.SessionOptions()
    options.add_provider_for_devices([device], {})
    try:
        ort.InferenceSession(model, options, enable_fallback=0)
    except Exception as error:
        reason = " ".join(str(error).split()).rpartition(". ")[2][-200:]
        raise Unavailable(f"no WebGPU adapter ({reason}). {_SOFTWARE_VULKAN}") from error
