"""Names for addresses in native libraries. It reads only files, and runs in the supervisor, never in a worker."""

from ortstress.explain.names.library import Place, locate

__all__ = ["Place", "locate"]
