"""ORT's Python and C APIs, behind the Python one's method names."""

from ortstress.model.plan import ProcessPlan
from ortstress.workers.drivers.base import Driver


def driver_for(process: ProcessPlan) -> Driver:
    if process.api == "c":
        from ortstress.workers.drivers.c_api import CDriver

        return CDriver(process.library)
    from ortstress.workers.drivers.python_api import PythonDriver

    return PythonDriver()
