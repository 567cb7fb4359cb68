"""Builds the C core where it can run. Without it ortstress falls back to coarser control."""

import platform
import sys

from setuptools import Extension, find_packages, setup

CORE = Extension(
    "ortstress.scheduler._core",
    sources=[f"ortstress/scheduler/{name}.c" for name in ("baton", "hooks", "locks", "stacks", "stepping")],
    depends=["ortstress/scheduler/core.h"],
    libraries=["dl", "pthread"],
    # C++ exceptions pass through the hooks.
    extra_compile_args=["-O2", "-fexceptions", "-fvisibility=hidden"],
    # Loaded with ctypes and free of Python's API, so one build serves every interpreter.
    py_limited_api=True,
    optional=True,
)

setup(
    packages=[*find_packages(include=["ortstress*"]), "ortstress.bundled", "ortstress.bundled.known"],
    package_dir={"ortstress": "ortstress", "ortstress.bundled": "scenarios"},
    ext_modules=[CORE] if (sys.platform, platform.machine()) == ("linux", "x86_64") else [],
)
