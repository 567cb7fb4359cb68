"""Sites: places in code, named alike in every process that has the same binaries.

A native site is a module's number above an offset into that module. ORT is module 1, and the libraries that a plan
names follow. A library that came under control as it was loaded has a digest of its build id as its number, so the
order of loading does not matter. A site in Python is a digest of its name, in a module of its own.
"""

import os
import zlib
from collections.abc import Mapping, Sequence
from typing import NewType

Site = NewType("Site", int)

# As in scheduler/core/api.h.
_MODULE_SHIFT = 40
NO_SITE = Site(0)
STEP_ENTRY = Site(1)
TAKING_GIL = Site(2)
ORT_MODULE = 1
PYTHON_MODULE = 255

# What each Python site that this process has met stands for.
_python_names: dict[Site, str] = {}
# The path of each library that is numbered by its build id, and that this process has heard of.
_library_paths: dict[int, str] = {}


def native_site(module: int, offset: int) -> Site:
    return Site(module << _MODULE_SHIFT | offset)


def python_site(name: str) -> Site:
    """Named by its text, so that it outlives edits elsewhere in the file."""
    site = Site(PYTHON_MODULE << _MODULE_SHIFT | zlib.crc32(name.encode()))
    _python_names[site] = name
    return site


def note_libraries(paths: Mapping[int, str]) -> None:
    _library_paths.update(paths)


def noted_libraries() -> Mapping[int, str]:
    return _library_paths


def module_of(site: Site) -> int:
    """0 for the sites that lie in no code, such as a step's entry."""
    return site >> _MODULE_SHIFT


def offset_of(site: Site) -> int:
    return site & ((1 << _MODULE_SHIFT) - 1)


def is_native(site: Site) -> bool:
    return module_of(site) not in (0, PYTHON_MODULE)


def is_named_by_build_id(site: Site) -> bool:
    """In a provider, or in native code that calls ORT, or in the copy of ORT that it calls."""
    return module_of(site) > PYTHON_MODULE


def is_in_other_library(site: Site) -> bool:
    """In controlled native code that is not ORT's, such as a custom operator."""
    return is_native(site) and module_of(site) != ORT_MODULE


def library_of(site: Site, modules: Sequence[str]) -> str:
    """For a native site: its entry in `modules`, or else the path that its build id stands for."""
    if is_named_by_build_id(site):
        return _library_paths.get(module_of(site), f"library-{module_of(site):x}")
    return modules[module_of(site) - 1]


def describe_site(site: Site, modules: Sequence[str]) -> str:
    if site == STEP_ENTRY:
        return "before the step"
    if site == TAKING_GIL:
        return "a native call that has let go of the GIL"
    if 0 < module_of(site) <= len(modules) or is_named_by_build_id(site):
        return f"{os.path.basename(library_of(site, modules)).split('.')[0]}+{offset_of(site):#x}"
    return _python_names.get(site, "a line of Python")
