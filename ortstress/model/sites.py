"""Sites: places in code, named alike in every process that has the same binaries.

A native site is a module's number above an offset into that module. ORT is module 1, and the other
controlled libraries follow. A site in Python is a digest of its name, in a module of its own.
"""

import zlib
from collections.abc import Sequence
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


def native_site(module: int, offset: int) -> Site:
    return Site(module << _MODULE_SHIFT | offset)


def python_site(name: str) -> Site:
    """Named by its text, so that it outlives edits elsewhere in the file."""
    site = Site(PYTHON_MODULE << _MODULE_SHIFT | zlib.crc32(name.encode()))
    _python_names[site] = name
    return site


def module_of(site: Site) -> int:
    """0 for the sites that lie in no code, such as a step's entry."""
    return site >> _MODULE_SHIFT


def offset_of(site: Site) -> int:
    return site & ((1 << _MODULE_SHIFT) - 1)


def is_native(site: Site) -> bool:
    return ORT_MODULE <= module_of(site) < PYTHON_MODULE


def is_in_other_library(site: Site) -> bool:
    """In controlled native code that is not ORT's, such as a custom operator."""
    return ORT_MODULE < module_of(site) < PYTHON_MODULE


def describe_site(site: Site, modules: Sequence[str]) -> str:
    if site == STEP_ENTRY:
        return "before the step"
    if site == TAKING_GIL:
        return "a native call that has let go of the GIL"
    if 0 < module_of(site) <= len(modules):
        return f"{modules[module_of(site) - 1].split('.')[0]}+{offset_of(site):#x}"
    return _python_names.get(site, "a line of Python")
