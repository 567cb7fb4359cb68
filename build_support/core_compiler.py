"""Finds a C compiler, and compiles the scheduler's core with it.

For a worker on another processor: CC=COMPILER python build_support/core_compiler.py PROCESSOR LIBRARY
"""

import functools
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from core_sources import core_sources

# Clang with its own C headers, from the package index.
ZIG_REQUIREMENT = "ziglang>=0.17"
# The core uses nothing of Python's, so it takes none of the flags that Python was built with: they are
# those of one compiler. C++ exceptions pass through the hooks.
_FLAGS = ["-shared", "-fPIC", "-pthread", "-O2", "-g", "-Wall", "-fwrapv", "-fexceptions", "-fvisibility=hidden"]
# Bound at once, since signal handlers call into other libraries.
_LINK_FLAGS = ["-ldl", "-Wl,-z,now"] if sys.platform == "linux" else []
# Zig builds for this very processor unless told otherwise, and a wheel may be used on another.
_ZIG = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
# The unwinder must be the one that ORT throws with. Zig takes `-lgcc_s` to mean its own.
_ZIG_LINK_FLAGS = ["-l:libgcc_s.so.1"] if sys.platform == "linux" else []
_PROBE = "#include <pthread.h>\npthread_t probe(void) { return pthread_self(); }\n"


class BuildFailed(Exception):
    pass


@functools.cache
def system_compiler() -> list[str] | None:
    """The first that can build a library: one may be installed without the C headers, or without a linker."""
    usual = [sysconfig.get_config_var("CC") or "cc", "cc", "gcc", "clang"]
    candidates = [os.environ["CC"]] if os.environ.get("CC") else usual
    return next(filter(_works, map(shlex.split, candidates)), None)


def _works(compiler: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text(_PROBE)
        command = [*compiler, *_FLAGS, str(source), "-o", str(source.with_suffix(".so")), *_LINK_FLAGS]
        try:
            return subprocess.run(command, capture_output=True, check=False).returncode == 0
        except OSError:
            return False


def compile_core(sources: Sequence[str], library: Path) -> None:
    compiler, link_flags = system_compiler(), _LINK_FLAGS
    if compiler is None:
        if importlib.util.find_spec("ziglang") is None:
            raise BuildFailed(f"no C compiler works here. Install one, or run: pip install '{ZIG_REQUIREMENT}'")
        compiler, link_flags = _ZIG, [*_LINK_FLAGS, *_ZIG_LINK_FLAGS]
    users_flags = shlex.split(" ".join(os.environ.get(name, "") for name in ("CPPFLAGS", "CFLAGS", "LDFLAGS")))
    command = [*compiler, *_FLAGS, *users_flags, *sources, "-o", str(library), *link_flags]
    print(shlex.join(command), flush=True)
    library.parent.mkdir(parents=True, exist_ok=True)
    # Zig's caches would go to the home folder, which an image that is being built may lack.
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
        if subprocess.run(command, env=environment, check=False).returncode:
            raise BuildFailed(f"{shlex.join(compiler)} could not compile the C core. Its message is above.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    if system_compiler() is None:
        sys.exit("set CC to a C compiler that works, and builds for that processor")
    compile_core(core_sources(Path(__file__).parents[1] / "ortstress/scheduler/core", sys.argv[1]), Path(sys.argv[2]))
