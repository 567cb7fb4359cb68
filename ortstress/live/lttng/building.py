"""Compiles the provider against this machine's LTTng-UST, once, into the cache.

Not as ortstress is installed: LTTng may come later, and a wheel may be built on a machine without it.
"""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ortstress.errors import CannotRun, Unavailable
from ortstress.live.lttng.events import TRACEPOINTS, Tracepoint
from ortstress.model.cache import cache_folder

_SOURCE = Path(__file__).with_name("provider.c")
# By our own levels.
_LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERR", "CRIT")
_INSTALL = "Install LTTng-UST 2.13 or later with its headers (on Debian: apt install liblttng-ust-dev lttng-tools)"
_HEADER = """
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER ortstress
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "events.h"
#if !defined(ORTSTRESS_EVENTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define ORTSTRESS_EVENTS_H
#include <lttng/tracepoint.h>
{declarations}
#endif
#include <lttng/tracepoint-event.h>
"""
_TRY_LOADING = """
import ctypes, sys
try:
    ctypes.CDLL(sys.argv[1])
except OSError as error:
    sys.exit(str(error))
"""


def provider_library() -> Path:
    if sys.platform != "linux":
        raise Unavailable("LTTng is for Linux. Leave the option out, and use `ortstress attach`.")
    files = {"provider.c": _SOURCE.read_text(), "events.h": _declarations(), "emitters.h": _emitters()}
    flags = shlex.split(" ".join(os.environ.get(name, "") for name in ("CPPFLAGS", "CFLAGS", "LDFLAGS")))
    digest = hashlib.sha256(repr((files, flags, platform.machine(), platform.libc_ver())).encode()).hexdigest()
    library = cache_folder() / "lttng" / f"provider-{digest[:16]}.so"
    if not library.exists():
        try:
            _compile(files, flags, library)
        except OSError as error:
            raise CannotRun(
                f"cannot write the LTTng provider to {library.parent}: {error.strerror}. Set ORTSTRESS_CACHE."
            ) from error
    return library


def require_loadable(library: Path) -> None:
    """Tried in another process, for a caller that is about to become another program."""
    done = subprocess.run([sys.executable, "-I", "-S", "-c", _TRY_LOADING, library], capture_output=True, text=True)
    if done.returncode:
        raise cannot_load(library, done.stderr.strip() or f"status {done.returncode}")


def cannot_load(library: Path, reason: str) -> Unavailable:
    return Unavailable(f"the LTTng provider does not load: {reason}. {_INSTALL}, and remove {library}.")


def _compile(files: dict[str, str], flags: list[str], library: Path) -> None:
    compiler = _compiler()
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        command = [*compiler, "-shared", "-fPIC", "-pthread", "-O2", f"-I{folder}", *flags, f"{folder}/provider.c"]
        command += ["-o", f"{folder}/provider.so", "-llttng-ust", "-llttng-ust-common", "-ldl"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            lines = done.stderr.replace(f"{folder}/", "").splitlines() or [f"status {done.returncode}"]
            reason = next((line for line in lines if "error" in line or "cannot find" in line), lines[-1])
            raise Unavailable(f"the LTTng provider does not compile: {reason}. {_INSTALL}, or leave the option out.")
        # Whole or not at all, since several processes may be building it.
        Path(folder, "provider.so").replace(library)


def _compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CC", "")):
        if not shutil.which(chosen[0]):
            raise Unavailable(f"the LTTng provider needs a C compiler, and CC names '{chosen[0]}', which is not one.")
        return chosen
    if found := next(filter(shutil.which, ("cc", "gcc", "clang")), None):
        return [found]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise Unavailable(
        "the LTTng provider is compiled on first use, and there is no C compiler. Install gcc, or set CC."
    )


def _parameters(tracepoint: Tracepoint) -> list[tuple[str, str]]:
    """The C type and name of each. The prefix keeps a field such as `case` from being a keyword."""
    return [("int64_t" if kind is int else "const char *", f"the_{name}") for name, kind in tracepoint.fields.items()]


def _declarations() -> str:
    lines = []
    for event, tracepoint in TRACEPOINTS.items():
        arguments = ", ".join(f"{kind}, {name}" for kind, name in _parameters(tracepoint))
        fields = " ".join(
            f"lttng_ust_field_{'integer(int64_t, ' if kind is int else 'string('}{name}, the_{name})"
            for name, kind in tracepoint.fields.items()
        )
        level = f"LTTNG_UST_TRACEPOINT_LOGLEVEL_{_LOG_LEVELS[tracepoint.level]}"
        lines += [
            f"LTTNG_UST_TRACEPOINT_EVENT(ortstress, {event},",
            f"    LTTNG_UST_TP_ARGS({arguments}), LTTNG_UST_TP_FIELDS({fields}))",
            f"LTTNG_UST_TRACEPOINT_LOGLEVEL(ortstress, {event}, {level})",
        ]
    return _HEADER.format(declarations="\n".join(lines))


def _emitters() -> str:
    """A function for each event, and one that has a bit for each event that some tracing session wants."""
    lines, bits = [], []
    for number, (event, tracepoint) in enumerate(TRACEPOINTS.items()):
        parameters = _parameters(tracepoint)
        declared, passed = ", ".join(map(" ".join, parameters)), ", ".join(name for _, name in parameters)
        lines.append(
            f"void ortstress_emit_{event}({declared}) {{ lttng_ust_tracepoint(ortstress, {event}, {passed}); }}"
        )
        bits.append(f"(uint64_t)!!lttng_ust_tracepoint_enabled(ortstress, {event}) << {number}")
    return "\n".join([*lines, f"uint64_t ortstress_enabled(void) {{ return {' | '.join(bits)}; }}", ""])
