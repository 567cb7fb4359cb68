"""Standard streams that outlive their reader, so that `| head` costs neither the reports nor the exit status."""

import io
import sys
import threading
from typing import Any, TextIO

# Set once nobody reads stdout. A command that only prints may stop then.
reader_is_gone = threading.Event()


class _ForgivingFile(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            if self.fileno() == 1:
                reader_is_gone.set()
            return len(data)


def forgive_lost_readers() -> None:
    sys.stdout, sys.stderr = _forgiving(sys.stdout), _forgiving(sys.stderr)


def _forgiving(stream: TextIO) -> TextIO:
    if stream is None:  # it was closed before Python began
        return io.StringIO()
    file = io.BufferedWriter(_ForgivingFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(file, stream.encoding, errors="backslashreplace", line_buffering=True)
