"""Chooses the interpreter whose ORT is under test, building a cached environment if need be."""

import contextlib
import fcntl
import functools
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ortstress import __version__
from ortstress.errors import BadInput, CannotRun, Unavailable
from ortstress.model.cache import cache_folder as cache_folder

# Earlier releases were built against numpy 1, and fail to import beside numpy 2.
_NUMPY_2_FROM = (1, 19)
# Old ORT releases have no wheels for new Pythons.
_OTHER_PYTHONS = ("3.11", "3.12", "3.13")
_OFFLINE = ("failed to fetch", "connect", "dns error", "offline", "network", "timed out", "request failed")


@dataclass(frozen=True)
class Runtime:
    python: str
    # How the user chose it, to repeat in printed commands.
    ort: str | None = None
    chosen_python: str | None = None

    @property
    def arguments(self) -> list[str]:
        if self.ort:
            return ["--ort", self.ort]
        return ["--python", self.chosen_python] if self.chosen_python else []


@functools.cache
def describe_machine() -> dict[str, str]:
    cpu = platform.machine()
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            cpu = found[1]
    return {"platform": platform.platform(), "cpu": cpu, "cores": str(os.cpu_count()), "ortstress": __version__}


def version_key(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def check_version(version: str, option: str) -> str:
    version = version.strip().removeprefix("v")
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?|latest", version, re.ASCII):
        raise BadInput(f"{option} {version}: not an ORT release. Write one such as 1.20.1, or `latest`.")
    return f"{version}.0" if version.count(".") == 1 else version


def choose_runtime(ort: str | None, python: str | None, tell: Callable[[str], None]) -> Runtime:
    if ort and python:
        raise BadInput("--ort and --python both choose the ORT under test. Give one.")
    if python:
        given = Path(python).expanduser()
        found = shutil.which(given / "bin" / "python" if given.is_dir() else given)
        if found is None:
            raise BadInput(f"--python {python}: no such interpreter. Give a python program or a venv's folder.")
        # Not resolved: a venv's python is a link to an interpreter that lacks the venv's packages.
        return Runtime(os.path.abspath(found), chosen_python=os.path.abspath(found))
    if ort:
        version = check_version(ort, "--ort")
        version = newest_release() if version == "latest" else version
        return Runtime(sys.executable if version == _installed_version() else _environment(version, tell), version)
    if importlib.util.find_spec("onnxruntime"):
        return Runtime(sys.executable)
    cached = cached_releases()
    try:
        newest = newest_release()
    except CannotRun:
        if not cached:
            raise
        newest = max(cached, key=version_key)
    tell(f"ONNX Runtime is not installed here, so release {newest} is used, from a cached environment.")
    return Runtime(_environment(newest, tell), newest)


def choose_gpu_runtime(ort: str | None, seen_on: str) -> Runtime:
    """For a CUDA case. Cached environments hold the CPU wheel, so only this interpreter will do."""
    installed = _installed_version("onnxruntime-gpu")
    wanted = check_version(ort, "--ort") if ort else None
    if importlib.util.find_spec("onnxruntime") and wanted in (None, installed):
        return Runtime(sys.executable)
    pin = "" if wanted == "latest" else f"=={wanted or seen_on}"
    raise Unavailable(
        "this case needs ORT's CUDA build, and ortstress installs only the CPU one. Run "
        f"`pip install 'onnxruntime-gpu[cuda,cudnn]{pin}'` in a venv, and give that with --python."
    )


def newest_release() -> str:
    newest = _resolve("onnxruntime")
    if newest is None:
        raise CannotRun("the package index has no onnxruntime for this Python. Use --python with one that has it.")
    return newest


def releases_between(one: str, other: str) -> list[str]:
    """Oldest first, both ends included. Asking the resolver keeps the user's index settings in force."""
    oldest, newest = sorted((one, other), key=version_key)
    releases = [newest]
    while older := _resolve(f"onnxruntime>{oldest},<{releases[0]}", python="3.11"):
        releases.insert(0, older)
    return [oldest, *releases]


def cached_releases() -> list[str]:
    return sorted(marker.parent.name.removeprefix("ort-") for marker in cache_folder().glob("ort-*/ready"))


def _installed_version(distribution: str = "onnxruntime") -> str | None:
    import importlib.metadata

    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _uv(*arguments: str, text: str = "") -> subprocess.CompletedProcess[str]:
    import uv

    environment = dict(os.environ)
    if "PIP_INDEX_URL" in environment and "UV_INDEX_URL" not in environment:
        environment.setdefault("UV_DEFAULT_INDEX", environment["PIP_INDEX_URL"])
    command = [uv.find_uv_bin(), "--no-progress", *arguments]
    # Away from the user's project, whose own uv settings are not about this environment.
    return subprocess.run(command, input=text, capture_output=True, text=True, env=environment, cwd="/", check=False)


def _fail_if_offline(result: subprocess.CompletedProcess[str], wanted: str) -> None:
    if result.returncode and any(word in result.stderr.lower() for word in _OFFLINE):
        raise CannotRun(
            f"cannot fetch {wanted}: the package index is out of reach. Check the network, or use --python "
            f"with an interpreter that has ORT.\n  uv said: {' '.join(result.stderr.split())[:300]}"
        )


def _resolve(requirement: str, python: str | None = None) -> str | None:
    target = ["--python-version", python] if python else []
    options = ["--no-deps", "--only-binary", ":all:", "--python", sys.executable, *target]
    result = _uv("pip", "compile", "-", *options, text=requirement)
    _fail_if_offline(result, "the list of ORT releases")
    found = re.search(r"^onnxruntime==(\S+)", result.stdout, re.MULTILINE)
    return found[1] if found else None


def _environment(version: str, tell: Callable[[str], None]) -> str:
    home = cache_folder() / f"ort-{version}"
    python = home / "bin" / "python"
    if (home / "ready").exists() and python.exists():
        return str(python)
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with (home.parent / f"{home.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not ((home / "ready").exists() and python.exists()):
                tell(f"Installing onnxruntime {version} into {home} (once).")
                _install(home, version)
    except OSError as error:
        raise CannotRun(f"cannot write the cache {home.parent}: {error.strerror}. Set ORTSTRESS_CACHE.") from error
    return str(python)


def _install(home: Path, version: str) -> None:
    packages = [f"onnxruntime=={version}", "numpy" if version_key(version) >= _NUMPY_2_FROM else "numpy<2"]
    problem = ""
    for interpreter in (sys.executable, *_OTHER_PYTHONS):
        shutil.rmtree(home, ignore_errors=True)
        if (made := _uv("venv", "--python", interpreter, str(home))).returncode:
            problem = problem or made.stderr
            continue
        result = _uv("pip", "install", "--python", str(home), "--compile-bytecode", "--only-binary", ":all:", *packages)
        if not result.returncode:
            (home / "ready").touch()
            return
        shutil.rmtree(home, ignore_errors=True)
        problem = " ".join(result.stderr.split())
        _fail_if_offline(result, packages[0])
        if "no version of onnxruntime" in problem:
            raise BadInput(f"--ort {version}: the package index has no such release of onnxruntime.")
        if "wheel" not in problem:
            break
    raise CannotRun(f"cannot install onnxruntime {version} into {home}.\n  uv said: {problem[:400]}")
