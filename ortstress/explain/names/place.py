"""An address in a library, with what is known of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    # The library's file name, up to its first dot.
    module: str
    offset: int
    # Empty if nothing is known. Where a guess has several candidates, they are joined by " or ".
    function: str = ""
    is_guess: bool = False
    # "file.cc:12", or the file alone.
    source: str = ""
    # "before a call to f": said only of a library that has no source lines.
    landmark: str = ""

    @property
    def address(self) -> str:
        return f"{self.module}+{self.offset:#x}"

    @property
    def name(self) -> str:
        return f"{self.function} (guess)" if self.is_guess else self.function

    def __str__(self) -> str:
        words = ", ".join(filter(None, [self.name, self.source, self.landmark]))
        return f"{words} [{self.address}]" if words else self.address
