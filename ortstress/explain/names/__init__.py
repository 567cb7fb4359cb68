"""Names for addresses in native libraries. It reads only files, and runs in the supervisor, never in a worker."""

from pathlib import Path

from ortstress.explain.names.place import Place

__all__ = ["Place", "locate"]


def locate(library: str | Path, offset: int, returned_to: bool = False) -> Place:
    """A library that is gone, or is no ELF file, gives the bare offset.

    `returned_to` is for a frame of a stack: its address lies after the call, on the next line or in the next function.
    """
    from ortstress.explain.names.library import name_in  # the readers of binaries are slow to import

    return name_in(Path(library), Place(Path(library).name.partition(".")[0], offset), returned_to)
