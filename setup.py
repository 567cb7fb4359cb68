"""The packages, and the C core. If the core does not compile, the install fails."""

import os
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent / "build_support"))
from core_compiler import BuildFailed, compile_core
from core_sources import core_sources, native_target

FOLDER = Path("ortstress/scheduler/core")
CORE = Extension(
    "ortstress.scheduler._core",
    sources=core_sources(FOLDER, native_target(FOLDER)),
    # Loaded with ctypes and free of Python's API, so one build serves every interpreter.
    py_limited_api=True,
)


class BuildCore(build_ext):
    def build_extension(self, extension: Extension) -> None:
        try:
            compile_core(extension.sources, Path(self.get_ext_fullpath(extension.name)))
        except BuildFailed as error:
            raise CompileError(str(error)) from error


setup(
    packages=[*find_packages(include=["ortstress*"]), "ortstress.bundled", "ortstress.bundled.known"],
    package_dir={"ortstress": "ortstress", "ortstress.bundled": "scenarios"},
    ext_modules=[CORE] if os.name == "posix" else [],
    cmdclass={"build_ext": BuildCore},
)
