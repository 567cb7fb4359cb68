"""The socket that `ortstress attach` talks to: JSON lines, for the owner only."""

import contextlib
import json
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
import msgspec
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from ortstress.data.plan import LOG_LEVELS
from ortstress.errors import CannotRun
from ortstress.live.diagnostics import Diagnostics
from ortstress.live.hub import KEYWORDS, Hub
from ortstress.live.visitor import Visitor
from ortstress.report.output import replace_file

ADDRESS_FILE = "attach.json"
_FLUSH_SECONDS = 0.05
_GONE = (anyio.EndOfStream, anyio.IncompleteRead, anyio.BrokenResourceError, anyio.DelimiterNotFound, OSError)


class Request(msgspec.Struct, forbid_unknown_fields=True):
    do: Literal["listen", "state", "open_window", "close_window"]
    level: Annotated[int, msgspec.Meta(ge=0, lt=len(LOG_LEVELS))] = 1
    keywords: frozenset[str] = frozenset(KEYWORDS)
    detail: Literal["basic", "detailed"] = "basic"


class AttachServer:
    def __init__(self, hub: Hub, diagnostics: Diagnostics, out: Path) -> None:
        self._hub = hub
        self._diagnostics = diagnostics
        self._address_file = out / ADDRESS_FILE

    @contextlib.asynccontextmanager
    async def serving(self, scratch: Path) -> AsyncIterator[None]:
        # The folder is the owner's alone. It is not under --out, since a socket's path must be short.
        short = len(str(scratch)) < 90
        with contextlib.nullcontext(scratch) if short else tempfile.TemporaryDirectory(dir="/tmp") as folder:
            path = Path(folder) / "attach"
            async with (
                await anyio.create_unix_listener(path, mode=0o600) as listener,
                anyio.create_task_group() as group,
            ):
                group.start_soon(listener.serve, self._receive_visitor)
                try:
                    with contextlib.suppress(OSError):  # the report will say that the disk is full
                        replace_file(self._address_file, json.dumps({"socket": str(path)}).encode())
                    yield
                finally:
                    self._address_file.unlink(missing_ok=True)
                    self._diagnostics.ended()
                    if self._diagnostics.visitors:
                        await anyio.sleep(2 * _FLUSH_SECONDS)
                    group.cancel_scope.cancel()

    async def _receive_visitor(self, stream: SocketStream) -> None:
        visitor, diagnostics = Visitor(), self._diagnostics
        self._hub.add(visitor.sink)
        diagnostics.visitors = [*diagnostics.visitors, visitor]
        async with stream, anyio.create_task_group() as group:
            group.start_soon(_flush, visitor, stream)
            lines = BufferedByteReceiveStream(stream)
            with contextlib.suppress(*_GONE):
                while True:
                    line = await lines.receive_until(b"\n", 1 << 16)
                    visitor.reply(await anyio.to_thread.run_sync(self._answer, visitor, line))
            group.cancel_scope.cancel()
        self._hub.remove(visitor.sink)
        diagnostics.visitors = [other for other in diagnostics.visitors if other is not visitor]
        await anyio.to_thread.run_sync(diagnostics.close_window, visitor)
        await anyio.to_thread.run_sync(diagnostics.follow_levels)

    def _answer(self, visitor: Visitor, line: bytes) -> dict[str, Any]:
        diagnostics = self._diagnostics
        try:
            request = msgspec.json.decode(line, type=Request)
            match request.do:
                case "listen":
                    visitor.sink.level, visitor.sink.keywords = request.level, request.keywords
                    diagnostics.follow_levels()
                    return {"event": "listening", "reply": True}
                case "state":
                    return {"event": "state", "reply": True, "sessions": diagnostics.capture_state()}
                case "open_window":
                    diagnostics.open_window(visitor, request.detail)
                    return {"event": "window_opened", "reply": True, "detail": request.detail}
                case "close_window":
                    return {"event": "window_closed", "reply": True, **diagnostics.close_window(visitor)}
        except (msgspec.DecodeError, UnicodeDecodeError, CannotRun) as error:
            return {"event": "refused", "reply": True, "message": str(error)}


async def _flush(visitor: Visitor, stream: SocketStream) -> None:
    with contextlib.suppress(*_GONE):
        while True:
            await anyio.sleep(_FLUSH_SECONDS)
            if data := visitor.take():
                await stream.send(data)
