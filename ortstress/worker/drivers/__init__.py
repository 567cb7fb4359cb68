"""ORT's Python and C APIs, behind the Python one's method names."""

from ortstress.data.plan import ProcessPlan
from ortstress.worker.drivers.base import Driver


def driver_for(process: ProcessPlan) -> Driver:
    if process.api == "c":
        from ortstress.worker.drivers.c_api import CDriver

        return CDriver(process.library)
    from ortstress.worker.drivers.python_api import PythonDriver

    return PythonDriver()
