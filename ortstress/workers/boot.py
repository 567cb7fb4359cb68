"""The script that starts a worker in any interpreter, lending it ortstress without installing it."""

import gc
import importlib.machinery
import json
import sys


class _Lender:
    """Finds a few pure-Python packages in the supervisor's environment, and nothing else there."""

    def __init__(self, homes: "dict[str, str]") -> None:
        self.lent_homes = homes

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name not in self.lent_homes:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self.lent_homes[name]])


if __name__ == "__main__":
    # For good: a collection inside a trial would run destructors at moments that no schedule names.
    gc.disable()
    settings = json.loads(sys.argv[1])
    if tuple(sys.version_info) < (3, 11):
        sys.exit(f"it is Python {sys.version.split()[0]}, and ortstress needs 3.11 or later")
    if not sys.flags.safe_path:
        del sys.path[0]
    sys.meta_path.insert(0, _Lender(settings["lend"]))
    from ortstress.workers.zygote import main

    main(settings)
