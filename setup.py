"""Builds the C core where it can run. Without it ortstress falls back to coarser control."""

import platform
import sys
from glob import glob

from setuptools import Extension, find_packages, setup

CORE = Extension(
    "ortstress.scheduler._core",
    sources=sorted(glob("ortstress/scheduler/core/*.c")),
    depends=glob("ortstress/scheduler/core/*.h"),
    libraries=["dl", "pthread"],
    # C++ exceptions pass through the hooks.
    extra_compile_args=["-O2", "-fexceptions", "-fvisibility=hidden"],
    # Bound at once, since signal handlers call into other libraries.
    extra_link_args=["-Wl,-z,now"],
    # Loaded with ctypes and free of Python's API, so one build serves every interpreter.
    py_limited_api=True,
    optional=True,
)

setup(
    packages=[*find_packages(include=["ortstress*"]), "ortstress.bundled", "ortstress.bundled.known"],
    package_dir={"ortstress": "ortstress", "ortstress.bundled": "scenarios"},
    ext_modules=[CORE] if (sys.platform, platform.machine()) == ("linux", "x86_64") else [],
)
