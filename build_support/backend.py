"""Setuptools' build backend, which also asks for a C compiler from the package index if this machine has none."""

import os
from typing import Any

from core_compiler import ZIG_REQUIREMENT, system_compiler
from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*build_meta.get_requires_for_build_wheel(config_settings), *_compiler_requirement()]


def get_requires_for_build_editable(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*build_meta.get_requires_for_build_editable(config_settings), *_compiler_requirement()]


def _compiler_requirement() -> list[str]:
    return [ZIG_REQUIREMENT] if os.name == "posix" and system_compiler() is None else []
