"""The socket that `ortstress attach` talks to. It may live in a stranger's process, and must go unnoticed there."""

import _thread
import contextlib
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable

from ortstress.live.addresses import require_private, socket_of
from ortstress.live.conversation import Conversation
from ortstress.live.target import Target

# How often a visitor is sent its events.
_TICK_MS = 50
# How often an idle server looks whether its socket is still there.
_IDLE_MS = 2000
# Far longer than any request.
_MAX_LINE_BYTES = 1 << 16
# A process that is ending gives a visitor this long to take its last messages.
_FAREWELL_SECONDS = 1.0
# And it waits this long for a twin that is loading: a thread that outlives Python inside ORT aborts the process.
STOPPING_SECONDS = 30.0
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP}


def start_unseen(work: Callable[[], None]) -> None:
    """A thread that takes none of the program's signals, prints nothing, and is not among those that it may join."""

    def quietly() -> None:
        with contextlib.suppress(BaseException):
            work()

    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
    try:
        _thread.start_new_thread(quietly, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Server:
    def __init__(self, target: Target) -> None:
        self.path = socket_of(os.getpid())
        self._target = target
        self._is_stopping = False
        # Each visitor's connection, with a lock that is held until its thread has finished.
        self._connections: dict[socket.socket, threading.Lock] = {}
        self._listen()
        start_unseen(self._accept)

    def _listen(self) -> None:
        self.path.parent.mkdir(0o700, exist_ok=True)
        require_private(self.path.parent)
        # It gets its name only once it listens, or a client that has seen it could be refused.
        unready = self.path.with_suffix(".new")
        unready.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(unready))
            unready.chmod(0o600)
            listener.listen()
            unready.replace(self.path)
            listener.setblocking(False)
            self._inode = os.fstat(listener.fileno()).st_ino
            # A bare number, so that nothing closes it without first asking whether it is still ours.
            self._descriptor = listener.detach()

    def _is_ours(self) -> bool:
        """A program that turns itself into a daemon closes every descriptor, and the numbers are used again."""
        try:
            return os.fstat(self._descriptor).st_ino == self._inode
        except OSError:
            return False

    def _close_listener(self) -> None:
        if self._is_ours():
            os.close(self._descriptor)

    def _accept(self) -> None:
        while not self._is_stopping:
            try:
                if not (self._is_ours() and self.path.is_socket()) and not self._is_stopping:
                    self._close_listener()
                    self._listen()
                poller = select.poll()
                poller.register(self._descriptor, select.POLLIN)
                if poller.poll(_IDLE_MS) and self._is_ours() and not self._is_stopping:
                    self._welcome()
            except Exception:  # such as having no descriptor or thread to spare
                time.sleep(_IDLE_MS / 1000)
        self._close_listener()

    def _welcome(self) -> None:
        with socket.socket(fileno=os.dup(self._descriptor)) as listener:
            connection, _ = listener.accept()
        busy = threading.Lock()
        busy.acquire()

        def serve() -> None:
            try:
                with connection:
                    self._converse(connection)
            finally:
                self._connections.pop(connection, None)
                busy.release()

        self._connections[connection] = busy
        try:
            start_unseen(serve)
        except RuntimeError:
            del self._connections[connection]
            connection.close()
            raise

    def _converse(self, connection: socket.socket) -> None:
        conversation, was_handed_over = Conversation(self._target), False
        try:
            unsent = self._exchange(connection, conversation)
            conversation.say_farewell()
            connection.settimeout(_FAREWELL_SECONDS)
            connection.sendall(unsent + conversation.visitor.take())
            was_handed_over = True
        finally:
            # A visitor that outlives its target removes the files itself, when it has read them.
            conversation.end(keep_files=was_handed_over)

    def _exchange(self, connection: socket.socket, conversation: Conversation) -> bytes:
        """Returns what is still unsent when the server stops. Raises OSError when the visitor goes."""
        connection.setblocking(False)
        poller, unread, unsent = select.poll(), b"", b""
        while not self._is_stopping:
            # A visitor that does not read is not listened to either, so its answers cannot pile up.
            poller.register(connection, select.POLLOUT if unsent else select.POLLIN)
            is_ready = poller.poll(_TICK_MS)
            if is_ready and unsent:
                unsent = unsent[connection.send(unsent) :]
            elif is_ready:
                received = connection.recv(_MAX_LINE_BYTES)
                if not received or len(unread) > _MAX_LINE_BYTES:
                    raise ConnectionError
                *lines, unread = (unread + received).split(b"\n")
                for line in lines:
                    conversation.answer(line)
            if not unsent:
                conversation.attend()
                unsent = conversation.visitor.take()
            elif not is_ready:
                conversation.attend()
        return unsent

    def stop(self) -> None:
        self._is_stopping = True
        with contextlib.suppress(OSError):
            self.path.unlink()
        deadline = time.monotonic() + STOPPING_SECONDS
        for busy in list(self._connections.values()):
            busy.acquire(timeout=max(0.0, deadline - time.monotonic()))

    def abandon(self) -> None:
        """In a forked child, which has this server's descriptors but not its threads."""
        self._close_listener()
        for connection in self._connections:
            connection.close()
