"""Puts native libraries under the C core's control."""

import contextlib
import ctypes
import functools
import mmap
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ortstress.scheduler.binding import CoreUnavailable, api, core_path, open_core

_MAPS = Path("/proc/self/maps")
_CODE_MAPPING = re.compile(rb"^\S+ ..x. \S+ \S+ \S+ +(\S.*)", re.MULTILINE)
# The path of each controlled library. A site's module number is its place here, plus one.
attached: list[str] = []
# These are controlled as soon as anything has loaded them.
_awaited: set[str] = set()
# How the file names begin of the libraries that are never controlled for having been loaded. The hooks stand on the
# runtimes and allocators. A GPU's driver shares memory and threads with its device, and so does its provider.
_LEFT_ALONE = """
    ld-linux libc. libc- libm. libm- libmvec. libdl. libdl- libpthread libutil. librt. librt- libatomic. libz.
    libstdc++ libgcc_s libunwind libpython libtcmalloc libjemalloc libasan libtsan libonnxruntime_providers_shared.
    libcuda. libcudart libcublas libcudnn libcufft libcurand libcupti libnvidia- libnvinfer libnvrtc libamdhip libhsa-
    libvulkan libOpenCL libze_ libdrm libEGL libGL. libGLES libonnxruntime_providers_cuda
    libonnxruntime_providers_tensorrt libonnxruntime_providers_nv_ libonnxruntime_providers_rocm
    libonnxruntime_providers_migraphx libonnxruntime_providers_webgpu
"""
# Every user of ORT's C API begins by calling this.
_ENTRY = "OrtGetApiBase"


def take_control(libraries: Sequence[str]) -> None:
    if not open_core().sched_has_hooks():
        raise CoreUnavailable("control inside ORT needs Linux on x86-64 or aarch64, with glibc")
    for library in libraries:
        attach_library(library)


def attach_library(path: str) -> None:
    """Loads it if need be. Not while a trial runs."""
    core, encoded = open_core(), os.fsencode(path)
    # Parsed afterwards, so that Python maps no memory of its own between the two.
    before, status, after = _MAPS.read_bytes(), core.sched_attach(encoded), _MAPS.read_bytes()
    if status:
        raise CoreUnavailable(f"this system does not let {Path(path).name} be patched in memory")
    attached.append(path)
    # A large static buffer is mapped by the library's constructors, before any hook can see it.
    older = _writable(before, name=b"")
    for begin, end in _writable(after, name=b""):
        for old_begin, old_end in older:  # the kernel joins a new mapping with its neighbours
            if begin < old_begin < end:
                end = old_begin
            elif old_begin <= begin < old_end:
                begin = old_end
        core.sched_add_module_data(begin, end)


def follow_loads() -> None:
    """From now on, what controlled code loads is controlled too."""
    if attached:
        open_core().sched_follow_loads(" ".join(_LEFT_ALONE.split()).encode())


def control_when_loaded(paths: Sequence[str] = ()) -> None:
    """Call it again after anything but controlled code has loaded a library."""
    _awaited.update(paths)
    for path in sorted(_awaited):
        if attached and not open_core().sched_attach_loaded(os.fsencode(path)):
            _awaited.discard(path)


def numbered_by_build_id() -> dict[int, str]:
    """The path of each such library, by its module number."""
    core = open_core()
    numbers = {index: core.sched_module_number(index) for index in range(core.sched_module_count())}
    return {
        number: os.fsdecode(core.sched_module_path(index))
        for index, number in numbers.items()
        if number >= api.FIRST_BUILD_ID_MODULE
    }


def mapped_libraries() -> list[str]:
    return sorted(map(os.fsdecode, set(_CODE_MAPPING.findall(_MAPS.read_bytes() if _MAPS.exists() else b""))))


@functools.cache
def libraries_at_start() -> frozenset[str]:
    """Those that were mapped at the first call, which a worker makes before it runs any of the user's code."""
    return frozenset(mapped_libraries())


def users_of_c_api(mapped: Iterable[str]) -> list[str]:
    """The loaded libraries that hold a copy of ORT, link to one, or look one up. Those attached by name are not."""
    # The core has that entry too, for `exec`.
    named = set(map(os.path.realpath, [*attached, core_path()]))
    others = [path for path in mapped if path not in named and _handle_of(path) is not None]
    linked = [path for path in others if hasattr(_handle_of(path), _ENTRY)]
    # Reading every library takes a while, and none can have looked ORT up unless a copy is loaded.
    return [path for path in others if path in linked or _mentions_entry(path)] if linked else []


def _handle_of(path: str) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY) if ".so" in os.path.basename(path) else None
    return None


def _mentions_entry(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:  # noqa: SIM117
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(_ENTRY.encode()) >= 0
    return False


@contextlib.contextmanager
def at_full_speed() -> Iterator[None]:
    """Meanwhile the libraries call the allocator, locks and clocks directly, and no trial can be controlled."""
    if not attached:
        yield
        return
    open_core().sched_bypass_hooks(True)
    try:
        yield
    finally:
        open_core().sched_bypass_hooks(False)


def main_heap_begin() -> int:
    """Where malloc's first heap begins, or 0 if it has none."""
    return next((begin for begin, _ in _writable(_MAPS.read_bytes(), name=b"[heap]")), 0)


def _writable(maps: bytes, name: bytes) -> list[tuple[int, int]]:
    bounds = []
    for span, rights, _, _, _, *named in (line.split(maxsplit=5) for line in maps.splitlines()):
        if rights == b"rw-p" and b"".join(named) == name:
            begin, end = span.split(b"-")
            bounds.append((int(begin, 16), int(end, 16)))
    return bounds
