"""Takes control of the ORT build, and describes it."""

import hashlib
import os
import platform
from collections.abc import Sequence
from pathlib import Path

from ortstress.errors import CannotRun
from ortstress.model.plan import Build, ProcessPlan
from ortstress.profiling import guards
from ortstress.scheduler.binding import CoreUnavailable, open_core
from ortstress.scheduler.libraries import take_control
from ortstress.workers.drivers.base import Driver

_SAMPLES, _SAMPLE_BYTES = 64, 1 << 14


def control_and_describe(driver: Driver, process: ProcessPlan) -> Build:
    libraries = [driver.library, *process.custom_ops]
    control, note = "instructions", ""
    try:
        if os.environ.get("ORTSTRESS_CONTROL") == "steps":
            raise CoreUnavailable("ORTSTRESS_CONTROL=steps is set")
        take_control(libraries)
    except CoreUnavailable as reason:
        control, note = "steps", str(reason)
    try:
        open_core().sched_install()
    except CoreUnavailable as reason:
        raise CannotRun(str(reason)) from None
    return Build(
        version=driver.version,
        library=Path(driver.library).name,
        identity=digest_of([*libraries, guards.__file__], control),
        info=driver.build_info,
        providers=tuple(driver.providers),
        python=platform.python_version(),
        control=control,
        control_note=note,
        modules=tuple(Path(library).name for library in libraries),
        features=tuple(driver.features),
        orders_memory_weakly=bool(open_core().sched_orders_memory_weakly()),
    )


def digest_of(paths: Sequence[str], control: str) -> str:
    """Small files are hashed whole. A GPU build is hundreds of megabytes, so large ones are sampled."""
    digest = hashlib.sha256(control.encode())
    for path in paths:
        size = os.path.getsize(path)
        digest.update(b"%d" % size)
        with open(path, "rb") as file:
            for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
