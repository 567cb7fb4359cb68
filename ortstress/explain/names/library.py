"""Names the addresses of one library: from its symbols where it has them, and otherwise by guessing."""

import functools
from pathlib import Path, PurePosixPath

from elftools.common.exceptions import ELFError
from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError
from symbolic.symcache import SourceLocation, SymCache

from ortstress.explain.names.binary import Binary
from ortstress.explain.names.guesses import Guess, guesses_for
from ortstress.explain.names.landmarks import next_landmark
from ortstress.explain.names.place import Place
from ortstress.explain.names.spelling import demangled, shortened

# Inlined code from here is the compiler's library at work, and the line that called it says more.
_SYSTEM_HEADERS = ("/include/c++/", "/lib/gcc/", "/lib/clang/", "/usr/include/", "onnxruntime_cxx_")


def name_in(path: Path, bare: Place, returned_to: bool) -> Place:
    try:
        status = path.stat()
        return _open(path, status.st_mtime_ns, status.st_size).name(bare, returned_to)
    except (OSError, ELFError, SymbolicError):
        return bare


@functools.lru_cache(maxsize=8)
def _open(path: Path, *version: int) -> "_Library":
    return _Library(path)


class _Library:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._binary = Binary(path)
        self._symbols: SymCache = next(Archive.open(str(path)).iter_objects()).make_symcache()

    def name(self, bare: Place, returned_to: bool) -> Place:
        inside = bare.offset - 1 if returned_to else bare.offset
        symbol, guess = self._symbol_at(inside), None
        function, source = "", ""
        if symbol is not None:
            function = shortened(demangled(symbol.symbol))
            source = f"{PurePosixPath(symbol.full_path or '').name}:{symbol.line}" if symbol.line else ""
        elif guess := self._guess_at(inside):
            function, source = " or ".join(guess.names), guess.file
        landmark = ""
        if self._binary.is_x86_64 and not returned_to and not (symbol and symbol.line) and inside in self._binary.code:
            landmark = next_landmark(self._binary, bare.offset, self._function_at)
        return Place(bare.module, bare.offset, function, guess is not None, source, landmark)

    def _symbol_at(self, address: int) -> SourceLocation | None:
        inlined_first: list[SourceLocation] = self._symbols.lookup(address)  # type: ignore[no-untyped-call]
        if not inlined_first:
            return None
        outermost, start = inlined_first[-1], self._binary.start_of(address)
        # A stripped library still has its exports, and the nearest of those is not this function.
        if not outermost.line and start is not None and outermost.sym_addr < start:
            return None
        own = (each for each in inlined_first if not any(part in (each.full_path or "") for part in _SYSTEM_HEADERS))
        return next(own, outermost)

    def _guess_at(self, address: int) -> Guess | None:
        start = self._binary.start_of(address)
        return None if start is None else self._guesses.get(start)

    def _function_at(self, address: int) -> str:
        if symbol := self._symbol_at(address):
            return shortened(demangled(symbol.symbol))
        guess = self._guess_at(address)
        return guess.names[0] if guess and len(guess.names) == 1 else ""

    @functools.cached_property
    def _guesses(self) -> dict[int, Guess]:
        return guesses_for(self._path, self._binary)
