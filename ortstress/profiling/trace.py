"""Reads ORT's traces in bounded memory, and forgives what other tools do to them."""

import contextlib
import functools
import gzip
import io
import re
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import msgspec

from ortstress.profiling.windows import EVENT_CAP as EVENT_CAP
from ortstress.profiling.windows import MERGED_MARK

MODEL_RUN = "model_run"
KERNEL_SUFFIX = "_kernel_time"
OUTSIDE_RUNS = ("model_loading_array", "model_loading_uri", "session_initialization", "profile_truncated", MERGED_MARK)
# For a trace that is not laid out as ORT writes it, and so is parsed whole.
MAX_WHOLE_BYTES = 1 << 31
_CHUNK_BYTES = 1 << 20
_HOST_CATEGORIES = ("Session", "Node")


class Event(msgspec.Struct, gc=False):
    name: str = ""
    cat: str = ""
    ph: str = "X"
    tid: int = 0
    ts: float = 0
    dur: float = 0


E = TypeVar("E", bound=Event)


class UnreadableTrace(Exception):
    pass


@dataclass
class Trace:
    """The host events of one file, as columns. Times are microseconds."""

    path: str
    names: list[str] = field(default_factory=list)
    name_ids: "array[int]" = field(default_factory=lambda: array("i"))
    tids: "array[int]" = field(default_factory=lambda: array("q"))
    starts: "array[float]" = field(default_factory=lambda: array("d"))
    durations: "array[float]" = field(default_factory=lambda: array("d"))
    problem: str = ""

    @property
    def is_capped(self) -> bool:
        # ORT says so in the file only from 1.31.
        return len(self.starts) >= EVENT_CAP or "profile_truncated" in self.names

    @property
    def is_merged(self) -> bool:
        return MERGED_MARK in self.names


def read_trace(path: str | Path) -> Trace:
    trace = Trace(str(path))
    numbers: dict[str, int] = {}
    try:
        for batch in host_events(path, Event):
            trace.name_ids.extend([numbers.setdefault(event.name, len(numbers)) for event in batch])
            trace.tids.extend([event.tid for event in batch])
            trace.starts.extend([event.ts for event in batch])
            trace.durations.extend([event.dur for event in batch])
    except UnreadableTrace as error:
        return Trace(str(path), problem=str(error))
    except OverflowError:
        return Trace(str(path), problem="it is not an ORT profile: a tid is out of range")
    trace.names = list(numbers)
    return trace


def host_events(path: str | Path, kind: type[E]) -> Iterator[list[E]]:
    """Batches of the spans that ORT records on its own threads; a GPU's kernels overlap freely."""
    return events_of(path, kind, _HOST_CATEGORIES)


def events_of(path: str | Path, kind: type[E], categories: tuple[str, ...]) -> Iterator[list[E]]:
    with _naming_damage():
        for batch in _batches(path, kind):
            yield [event for event in batch if event.cat in categories and event.ph == "X"]


def mentions(path: str | Path, *words: bytes) -> bool:
    """A search of the bytes, far quicker than parsing. It may say yes in error, but never no."""
    with _naming_damage(), open(path, "rb") as raw:
        file, overlap = _unpacked(raw), b""
        while chunk := file.read(_CHUNK_BYTES):
            text = overlap + chunk
            # Zero bytes mean UTF-16.
            if b"\0" in text or any(word in text for word in words):
                return True
            overlap = chunk[-max(map(len, words)) :]
    return False


def _unpacked(raw: io.BufferedReader) -> IO[bytes]:
    return cast(IO[bytes], gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)


@contextlib.contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UnreadableTrace(f"its gzip data is cut short or damaged ({error})") from error
    except RecursionError as error:
        raise UnreadableTrace("it is not an ORT profile: its JSON is nested too deeply") from error


@functools.cache
def _decoders(kind: Any) -> tuple[Any, Any]:
    wrapper = msgspec.defstruct("Wrapper", [("traceEvents", list[kind])])
    return msgspec.json.Decoder(list[kind]), msgspec.json.Decoder(list[kind] | wrapper)


def _batches(path: str | Path, kind: type[E]) -> Iterator[list[E]]:
    by_chunk, whole = _decoders(kind)
    given = 0
    with open(path, "rb") as raw:
        file = _unpacked(raw)
        try:
            for chunk in _chunks(file):
                batch = by_chunk.decode(chunk)
                if given and not batch:
                    raise msgspec.DecodeError("a comma before the end")
                given += len(batch)
                yield batch
            return
        except (msgspec.DecodeError, UnicodeDecodeError):
            file.seek(0)
            data = file.read(MAX_WHOLE_BYTES + 1) if isinstance(file, gzip.GzipFile) else _read_plain(raw, path)
    yield _decode_whole(whole, data)[given:]


def _read_plain(file: IO[bytes], path: str | Path) -> bytes:
    if Path(path).stat().st_size > MAX_WHOLE_BYTES:
        raise UnreadableTrace(f"it is damaged or not laid out as ORT writes it, and over {MAX_WHOLE_BYTES >> 30} GiB")
    return file.read()


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Arrays of whole events, if there is one event a line. Any other layout fails to decode."""
    rest = file.read(_CHUNK_BYTES)
    while more := file.read(_CHUNK_BYTES):
        cut = max(rest.rfind(b"},\n"), rest.rfind(b"},\r\n"))
        yield rest[: cut + 1] + b"]"
        rest = b"[" + rest[cut + 2 :] + more
    yield rest


def _decode_whole(decoder: Any, data: bytes) -> Any:
    if len(data) > MAX_WHOLE_BYTES:
        raise UnreadableTrace(f"it unpacks to over {MAX_WHOLE_BYTES >> 30} GiB")
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(b"\xef\xbb\xbf")
    if not data.strip():
        raise UnreadableTrace("it is empty. ORT writes a trace only at end_profiling or when the session is destroyed")
    try:
        decoded = decoder.decode(data)
    except msgspec.ValidationError as error:
        # A broken name can end its object early, so the shape is wrong only if the syntax is right.
        try:
            msgspec.json.decode(data, type=msgspec.Raw)
        except msgspec.DecodeError as syntax:
            raise UnreadableTrace(_syntax_problem(data, str(syntax))) from error
        raise UnreadableTrace(f"it is JSON, but not an ORT profile: {error}") from error
    except UnicodeDecodeError as error:
        raise UnreadableTrace("it is not UTF-8 text") from error
    except msgspec.DecodeError as error:
        raise UnreadableTrace(_syntax_problem(data, str(error))) from error
    return getattr(decoded, "traceEvents", decoded)


def _syntax_problem(data: bytes, error: str) -> str:
    found = re.search(r"\(byte (\d+)\)", error)
    if found is None:
        return f"it is cut short, after line {data.count(b'%c' % 10) + 1}"
    offset = int(found[1])
    line_start = data.rfind(b"\n", 0, offset) + 1
    near = data[max(line_start, offset - 30) : offset + 30].split(b"\n")[0].decode(errors="replace")
    return f"it is not valid JSON at line {data.count(b'%c' % 10, 0, offset) + 1}, near {near!r}"
