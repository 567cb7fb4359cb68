"""Sends requests to an ASGI or a WSGI app, inside the process.

A worker has only what the app's own interpreter has, so no HTTP client library is at hand here.
"""

import asyncio
import contextlib
import inspect
import io
import json
import mimetypes
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode
from wsgiref.util import setup_testing_defaults

from ortstress.model.steps import SendRequest
from ortstress.targets.awaiting import Awaited, awaited

# What a client takes as "try again later".
REFUSALS = (429, 503)
_BOUNDARY = "ortstress-0f6d2a9c41b7e853"
_URL_CHARACTERS = "/?&=%+:@,;$!*'()[]~"


def app_of(found: Any) -> "AsgiApp | WsgiApp":
    """`found` is an app, or a function without parameters that returns one."""
    if _required_parameters(found) == 0:
        found = awaited(found())
    count = _required_parameters(found)
    if count not in (2, 3):
        raise TypeError(f"a {type(found).__name__} is neither an ASGI app nor a WSGI app")
    return AsgiApp(found) if count == 3 else WsgiApp(found)


def _required_parameters(function: Any) -> int | None:
    if not callable(function):
        return None
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)


def _encoded(request: SendRequest) -> tuple[str, str, dict[str, str], bytes]:
    """The path, the query, the headers and the body."""
    if request.files:
        kind, body = f"multipart/form-data; boundary={_BOUNDARY}", _multipart(request)
    elif request.json is not None:
        kind, body = "application/json", json.dumps(request.json).encode()
    else:
        kind, body = "application/x-www-form-urlencoded", (request.body or urlencode(request.form)).encode()
    headers = {"host": "localhost"} | ({"content-type": kind, "content-length": str(len(body))} if body else {})
    path, _, query = quote(request.path, _URL_CHARACTERS).partition("?")
    return path, query, headers | {name.lower(): value for name, value in request.headers.items()}, body


def _multipart(request: SendRequest) -> bytes:
    parts = [(f'name="{name}"', value.encode()) for name, value in request.form.items()]
    for name, path in request.files.items():
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        head = f'name="{name}"; filename="{os.path.basename(path)}"\r\nContent-Type: {kind}'
        parts.append((head, Path(path).read_bytes()))
    start = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; "
    body = b"".join(f"{start}{head}\r\n\r\n".encode() + content + b"\r\n" for head, content in parts)
    return body + f"--{_BOUNDARY}--\r\n".encode()


def _answer(status: int | None, kind: str, body: bytes) -> dict[str, Any]:
    """JSON is taken apart, so that it is compared part by part."""
    with contextlib.suppress(ValueError):
        if "ndjson" in kind or "jsonl" in kind:
            return {"status": status, "body": [json.loads(line) for line in body.splitlines() if line]}
        if "json" in kind:
            return {"status": status, "body": json.loads(body)}
        if kind.startswith("text/"):
            return {"status": status, "body": body.decode()}
    return {"status": status, "body": body}


class AsgiApp:
    def __init__(self, app: Any) -> None:
        self.app = app
        self._state: dict[str, Any] = {}
        self._lifespan: asyncio.Task[None] | None = None
        self._events: asyncio.Queue[dict[str, str]] = asyncio.Queue()
        self._replies: asyncio.Queue[dict[str, str] | BaseException] = asyncio.Queue()

    def start(self) -> None:
        awaited(self._tell_lifespan("startup"))

    def stop(self) -> None:
        if self._lifespan is not None and not self._lifespan.done():
            awaited(self._tell_lifespan("shutdown"))

    async def _tell_lifespan(self, event: str) -> None:
        self._lifespan = self._lifespan or asyncio.create_task(self._live())
        self._events.put_nowait({"type": f"lifespan.{event}"})
        reply = await self._replies.get()
        if isinstance(reply, dict) and reply["type"].endswith(".failed"):
            cause = await self._replies.get()
            raise cause if isinstance(cause, BaseException) else RuntimeError(reply.get("message", ""))

    async def _live(self) -> None:
        """An app that knows no lifespan raises or returns at once, which is no failure."""
        scope = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": self._state}
        try:
            await self.app(scope, self._events.get, self._replies.put)
            self._replies.put_nowait({"type": "ended"})
        except Exception as error:
            self._replies.put_nowait(error)

    async def send(self, request: SendRequest, watch: Awaited) -> dict[str, Any]:
        path, query, headers, body = _encoded(request)
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "scheme": "http",
            "method": request.method.upper(),
            "root_path": "",
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "client": ("127.0.0.1", 50000),
            "server": ("localhost", 80),
            "state": dict(self._state),
        }
        unread = [{"type": "http.request", "body": body, "more_body": False}]
        has_left, head, chunks = asyncio.Event(), dict[str, Any](), list[bytes]()
        watch.disconnect = has_left.set

        async def receive() -> dict[str, Any]:
            if unread:
                return unread.pop()
            watch.listens = True
            await has_left.wait()
            return {"type": "http.disconnect"}

        async def send(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                head.update(message)
            elif message["type"] == "http.response.body":
                chunks.append(bytes(message.get("body", b"")))
                if not message.get("more_body"):
                    has_left.set()

        await self.app(scope, receive, send)
        kinds = [value.decode() for name, value in head.get("headers", ()) if name.lower() == b"content-type"]
        return _answer(head.get("status"), "".join(kinds), b"".join(chunks))


class WsgiApp:
    """Each request is served on its caller's thread."""

    def __init__(self, app: Any) -> None:
        self.app = app

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def send(self, request: SendRequest, watch: Awaited) -> dict[str, Any]:
        path, query, headers, body = _encoded(request)
        environ: dict[str, Any] = {"REQUEST_METHOD": request.method.upper(), "SCRIPT_NAME": "", "QUERY_STRING": query}
        environ |= {"PATH_INFO": unquote(path, "latin-1"), "wsgi.input": io.BytesIO(body), "wsgi.multithread": True}
        for name, value in headers.items():
            key = name.upper().replace("-", "_")
            environ[key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"] = value
        setup_testing_defaults(environ)
        head, chunks = dict[str, Any](), list[bytes]()

        def start_response(status: str, sent: Iterable[tuple[str, str]], error: Any = None) -> Callable[[bytes], None]:
            head.update({name.lower(): value for name, value in sent}, status=int(status.split()[0]))
            return chunks.append

        stream = self.app(environ, start_response)
        try:
            chunks += stream
        finally:
            getattr(stream, "close", int)()
        return _answer(head.get("status"), head.get("content-type", ""), b"".join(chunks))
