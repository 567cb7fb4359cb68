"""Messages over a pair of pipes: one line each, a tag and then JSON."""

import json
import os
import select

_encoder = json.JSONEncoder(default=vars, check_circular=False, separators=(",", ":"))


def encode(body: object) -> bytes:
    """Dataclasses become objects."""
    return _encoder.encode(body).encode()


class Channel:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming = incoming
        self._outgoing = outgoing
        self._buffer = bytearray()
        self._searched = 0
        self._poll = select.poll()
        self._poll.register(incoming, select.POLLIN)

    def send(self, tag: str, body: object = None) -> None:
        """`body` is JSON already, or something to encode."""
        encoded = body if isinstance(body, bytes) else encode(body)
        # The leading newline ends any line that a killed process left half written.
        rest = memoryview(b"\n%s %s\n" % (tag.encode(), encoded))
        while rest:
            rest = rest[os.write(self._outgoing, rest) :]

    def receive(self, timeout: float | None = None) -> tuple[str, bytes] | None:
        """The next tag and body, or None if nothing came in time. EOFError if the other end is gone."""
        while True:
            end = self._buffer.find(b"\n", self._searched)
            if end >= 0:
                line = bytes(self._buffer[:end])
                del self._buffer[: end + 1]
                self._searched = 0
                if line:
                    tag, _, body = line.partition(b" ")
                    return tag.decode(errors="replace"), body
                continue
            self._searched = len(self._buffer)
            if timeout is not None and not self._poll.poll(timeout * 1000):
                return None
            chunk = os.read(self.incoming, 1 << 16)
            if not chunk:
                raise EOFError
            self._buffer += chunk
