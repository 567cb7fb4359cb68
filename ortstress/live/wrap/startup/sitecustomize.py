"""Run by every Python 3 that `ortstress wrap` starts, however old. It does nothing until ORT is imported."""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
# The folder that holds the ortstress package, which this interpreter may lack.
_HOME = os.path.normpath(os.path.join(_HERE, "..", "..", "..", ".."))


def _install_hooks() -> None:
    import importlib.machinery
    import importlib.util

    if "ortstress" not in sys.modules:
        spec = importlib.machinery.PathFinder.find_spec("ortstress", [_HOME])
        assert spec is not None and spec.loader is not None
        sys.modules["ortstress"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["ortstress"])
    from ortstress.live.wrap import hooks

    hooks.install()


class _AfterOrt:
    """A finder that finds nothing itself, but follows ORT's import with ours."""

    _is_looking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "onnxruntime" or self._is_looking:
            return None
        import importlib.util

        self._is_looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec is None or not hasattr(spec.loader, "exec_module") or not hasattr(spec.loader, "__dict__"):
            return spec
        assert spec.loader is not None
        execute = spec.loader.exec_module

        def execute_and_hook(module: object) -> None:
            import contextlib

            execute(module)  # type: ignore[arg-type]
            # The program matters more than being able to attach to it.
            with contextlib.suppress(Exception):
                _install_hooks()

        vars(spec.loader)["exec_module"] = execute_and_hook
        return spec


def _hand_over() -> None:
    """To the sitecustomize that this one hides. If there is none, Python ignores the ImportError."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


if __name__ == "sitecustomize":
    if tuple(sys.version_info) >= (3, 11):
        sys.meta_path.insert(0, _AfterOrt())  # type: ignore[arg-type]
    _hand_over()
