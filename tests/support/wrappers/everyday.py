"""Everyday services that wait: on sockets, children, files, timeouts and their own threads.

Each faulty one is followed by its mended twin. `predict(value)` should give twice the value, or a count.
"""

import contextlib
import fcntl
import http.client
import http.server
import multiprocessing
import os
import queue
import random
import socket
import sqlite3
import subprocess
import tempfile
import threading
import time
import urllib.request
import uuid
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def twice(value):
    return 2 * value


class Doubler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = b"%d" % twice(int(self.path[1:]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


class SharedConnection:
    """All requests go over one HTTP connection."""

    def __init__(self):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Doubler)
        in_background(server.serve_forever)
        self.port = server.server_address[1]
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port)

    def predict(self, value):
        self.connection.request("GET", f"/{value}")
        return int(self.connection.getresponse().read())


class OwnConnections(SharedConnection):
    def predict(self, value):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}/{value}", timeout=5) as answer:
            return int(answer.read())


class SqliteCounter:
    """Reads and writes in two transactions."""

    def __init__(self):
        self.path = os.path.join(tempfile.mkdtemp(), "counts.db")
        with self.connect() as database:
            database.executescript("create table counts (n); insert into counts values (0)")

    def connect(self):
        database = sqlite3.connect(self.path, isolation_level=None)
        database.execute("pragma synchronous = off")
        return contextlib.closing(database)

    def count(self, database):
        (seen,) = database.execute("select n from counts").fetchone()
        database.execute("update counts set n = ?", (seen + 1,))
        return seen

    def predict(self, value):
        with self.connect() as database:
            return self.count(database)


class SqliteTransaction(SqliteCounter):
    def count(self, database):
        database.execute("begin immediate")
        seen = super().count(database)
        database.execute("commit")
        return seen


class SharedRetries:
    """Each request fails twice before it works, and the count of tries belongs to the service."""

    def fetch(self, value, attempt):
        if attempt < 2:
            raise ConnectionError
        return twice(value), attempt

    def predict(self, value):
        self.attempt = 0
        while True:
            try:
                return self.fetch(value, self.attempt)
            except ConnectionError:
                time.sleep(0.1 * 2**self.attempt + random.uniform(0, 0.05))
                self.attempt += 1
                assert self.attempt < 3


class OwnRetries(SharedRetries):
    def predict(self, value):
        for attempt in range(3):
            with contextlib.suppress(ConnectionError):
                return self.fetch(value, attempt)
            time.sleep(0.1 * 2**attempt + random.uniform(0, 0.05))
        raise ConnectionError


class ReadBeforeFileLock:
    def __init__(self):
        self.file = tempfile.NamedTemporaryFile("w")  # noqa: SIM115

    def predict(self, value):
        with open(self.file.name, "r+") as file:
            seen = len(file.read())
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write("x")
        return seen


class ReadUnderFileLock(ReadBeforeFileLock):
    def predict(self, value):
        with open(self.file.name, "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            seen = len(file.read())
            file.write("x")
        return seen


class LastJobOfAProcessPool:
    def __init__(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        self.pool.submit(twice, 0).result()

    def predict(self, value):
        self.job = self.pool.submit(twice, value)
        return self.job.result(timeout=60)


class OwnJobOfAProcessPool(LastJobOfAProcessPool):
    def predict(self, value):
        return self.pool.submit(twice, value).result(timeout=60)


class LateReply:
    """After a timeout, the reply stays in the queue, and the next request takes it."""

    def __init__(self):
        self.requests, self.replies, self.lock = queue.Queue(), queue.Queue(), threading.Lock()
        in_background(self.serve)

    def serve(self):
        while True:
            value, replies = self.requests.get()
            replies.put(twice(value))

    def ask(self, value, replies):
        self.requests.put((value, replies))
        try:
            return replies.get(timeout=30)
        except queue.Empty:
            return None

    def predict(self, value):
        with self.lock:
            return self.ask(value, self.replies)


class OwnReply(LateReply):
    def predict(self, value):
        return self.ask(value, queue.Queue())


class PermitLostOnTimeout:
    def __init__(self):
        self.permits, self.pool = threading.Semaphore(1), ThreadPoolExecutor(1)

    def predict(self, value):
        self.permits.acquire()
        answer = self.pool.submit(twice, value).result(timeout=5)
        self.permits.release()
        return answer


class PermitKeptOnTimeout(PermitLostOnTimeout):
    def predict(self, value):
        with self.permits:
            return self.pool.submit(twice, value).result(timeout=5)


class BufferAfterAChild:
    def predict(self, value):
        self.buffer = int(subprocess.check_output(["echo", str(value)]))
        return twice(self.buffer)


class PollsAChild:
    def predict(self, value):
        child = subprocess.Popen(["sh", "-c", f"sleep 0.01; echo {value}"], stdout=subprocess.PIPE)
        while child.poll() is None:
            time.sleep(0.002)
        return twice(int(child.communicate()[0]))


class TimeoutIgnored:
    def __init__(self):
        self.lock, self.count = threading.Lock(), 0

    def next(self):
        seen = self.count
        self.count = seen + 1
        return seen

    def predict(self, value):
        has_lock = self.lock.acquire(timeout=10)
        seen = self.next()
        if has_lock:
            self.lock.release()
        return seen


class TimeoutRefused(TimeoutIgnored):
    def predict(self, value):
        if not self.lock.acquire(timeout=10):
            return {"status": 503}
        try:
            return {"status": 200, "number": self.next()}
        finally:
            self.lock.release()


class FallbackWhenBusy:
    """With no buffer free, it takes one that another request may be using."""

    def __init__(self):
        self.buffer, self.free = [0], queue.Queue()
        self.free.put(self.buffer)

    def use(self, buffer, value):
        buffer[0] = value
        return twice(buffer[0])

    def when_busy(self, value):
        return self.use(self.buffer, value)

    def predict(self, value):
        try:
            buffer = self.free.get_nowait()
        except queue.Empty:
            return self.when_busy(value)
        answer = self.use(buffer, value)
        self.free.put(buffer)
        return answer


class RefusesWhenBusy(FallbackWhenBusy):
    def when_busy(self, value):
        return 429


class EvictsLater:
    """Two jobs can both find the key, and one then raises into a future that nobody reads."""

    def __init__(self):
        self.cache, self.pool = {"key": 1}, ThreadPoolExecutor(2)

    def evict(self):
        time.sleep(30)
        if "key" in self.cache:
            del self.cache["key"]

    def predict(self, value):
        self.pool.submit(self.evict)
        return value


class PopsLater(EvictsLater):
    def evict(self):
        time.sleep(30)
        self.cache.pop("key", None)


class BackgroundDeadlock:
    def __init__(self):
        self.locks = [threading.Lock(), threading.Lock()]

    def order(self, value):
        return self.locks if value == 1 else self.locks[::-1]

    def flush(self, outer, inner):
        with outer, inner:
            pass

    def predict(self, value):
        in_background(self.flush, *self.order(value))
        return value


class BackgroundInOrder(BackgroundDeadlock):
    def order(self, value):
        return self.locks


class BufferAfterASocketTimeout:
    def wait(self):
        near, far = socket.socketpair()
        near.settimeout(20)
        with near, far, contextlib.suppress(TimeoutError):
            near.recv(1)

    def predict(self, value):
        self.wait()
        self.buffer = value
        return twice(self.buffer)


class AnswerAfterASocketTimeout(BufferAfterASocketTimeout):
    def predict(self, value):
        self.wait()
        return twice(value)


class SmallLostUpdate:
    """Its serial answers differ by less than the tolerance."""

    total = 1e7

    def predict(self, value):
        seen = self.total
        self.total = seen + 1
        return seen


class LockedSmallUpdate(SmallLostUpdate):
    lock = threading.Lock()

    def predict(self, value):
        with self.lock:
            return super().predict(value)


class GeneratedCounter:
    source = "def count(state):\n    seen = state[0]\n    state[0] = seen + 1\n    return seen"

    def __init__(self):
        self.state, self.names = [0], {"lock": threading.Lock()}
        exec(self.source, self.names)

    def predict(self, value):
        return self.names["count"](self.state)


class GeneratedLockedCounter(GeneratedCounter):
    source = "def count(state):\n    with lock:\n        state[0] += 1\n        return state[0]"


class SamplesRarely:
    def predict(self, value):
        return twice(value), random.random() < 0.05, random.random()


class WaitsForADevice:
    """The answer comes from a thread that waits for a child."""

    def predict(self, value):
        done = Future()
        in_background(lambda: done.set_result(os.system("true") + twice(value)))
        return done.result(timeout=30), len(uuid.uuid4().hex)
