"""Builds and runs the programs in core/, which test the scheduler through api.h with no Python."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support.lab import ROOT, unavailable

PROGRAMS = Path(__file__).parent / "core"
FLAGS = ["-pthread", "-Wall", "-Werror", "-fwrapv", "-fexceptions", "-Iortstress/scheduler/core"]
LIBRARY = ["-shared", "-fPIC"]
PLAIN = sorted(path.stem for path in PROGRAMS.glob("*.c"))
WITH_HOOKS = ["stops", "spins", "audit", "stacks"]
# The form of its atomics, the emulated processor, and the size of a page. A Cortex-A72 has only exclusive pairs.
ARM_SYSTEMS = {
    "outlined": ("-moutline-atomics", "neoverse-n1", 4096),
    "outlined-exclusive": ("-moutline-atomics", "cortex-a72", 65536),
    "exclusive": ("-mno-outline-atomics", "cortex-a72", 16384),
    "single-signed": ("-march=armv8.3-a -mbranch-protection=standard -mcmodel=tiny", "max,pauth-impdef=on", 65536),
}


class Build:
    def __init__(self, target, folder, compiler="cc", emulator=()):
        self._folder, self._compiler, self._emulator = folder, compiler, emulator
        listing = [sys.executable, "build_support/core_sources.py", target]
        sources = subprocess.check_output(listing, cwd=ROOT, text=True).split()
        # With the flags of the real build, as far as they matter: only api.h is exported, and bound at once.
        self._core = self._compile("core.so", *sources, *LIBRARY, "-fvisibility=hidden", "-ldl", "-Wl,-z,now")

    def _compile(self, name, *arguments):
        if not (self._folder / name).exists():
            # Libraries are found by name: with large pages, qemu fails the loader's opening of one by its path.
            naming = [f"-Wl,-soname,{name}", f"-Wl,-rpath,{self._folder}"]
            command = [self._compiler, *FLAGS, *arguments, *naming, "-o", self._folder / name]
            subprocess.run(command, cwd=ROOT, check=True)
        return self._folder / name

    def check(self, name):
        self._check(self._compile(name, PROGRAMS / f"{name}.c", self._core))

    def check_hooks(self, name, flags="", **variables):
        options = [PROGRAMS / "hooks" / "subject.c", "-O2", *LIBRARY, *flags.split()]
        subject = self._compile(f"subject{flags}.so".replace(" ", ""), *options)
        program = self._compile(f"{name}-{subject.stem}", PROGRAMS / "hooks" / f"{name}.c", self._core, subject)
        self._check(program, subject, **variables)

    def _check(self, *command, **variables):
        environment = os.environ | variables
        done = subprocess.run([*self._emulator, *command], env=environment, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return Build(platform.machine(), tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    return Build("portable", tmp_path_factory.mktemp("portable"))


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    tools = Path(os.environ.get("ORTSTRESS_TEST_ARM") or unavailable("ORTSTRESS_TEST_ARM is not set")).absolute()
    return Build("aarch64", tmp_path_factory.mktemp("emulated"), tools / "cc", [tools / "qemu"])


@pytest.mark.parametrize("program", PLAIN)
@pytest.mark.parametrize("build", ["native", "portable", "emulated"])
def test_the_scheduler_keeps_its_promises(request, build, program):
    request.getfixturevalue(build).check(program)


@pytest.mark.parametrize("program", WITH_HOOKS)
def test_so_do_the_hooks(native, program):
    native.check_hooks(program)


@pytest.mark.parametrize("program", WITH_HOOKS)
@pytest.mark.parametrize("system", ARM_SYSTEMS)
def test_so_do_the_hooks_on_arm(emulated, system, program):
    flags, processor, page_size = ARM_SYSTEMS[system]
    emulated.check_hooks(program, flags, QEMU_CPU=processor, QEMU_PAGESIZE=str(page_size), PAGE_SIZE=str(page_size))
