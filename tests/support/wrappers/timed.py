"""Wrappers whose state changes as time passes. Those that have a race are followed by their mended twins."""

import queue
import sched
import threading
import time
from concurrent.futures import Future
from datetime import datetime, timedelta

from racy import double, load


def in_background(function):
    threading.Thread(target=function, daemon=True).start()


class Service:
    def __init__(self):
        self.session, self.lock = load(), threading.Lock()
        self.start()

    def start(self):
        pass

    def predict(self, value):
        return double(self.session, value)


class Reaper(Service):
    """Unloads a model that nobody uses, without the lock. A heartbeat's timeouts come before its own."""

    def start(self):
        self.used = time.monotonic()
        in_background(self.beat)
        in_background(self.reap)

    def beat(self):
        while True:
            time.sleep(1)

    def reap(self):
        while True:
            time.sleep(5)
            self.unload_if_unused()

    def unload_if_unused(self):
        if time.monotonic() - self.used > 300:
            self.session = None

    def predict(self, value):
        with self.lock:
            self.session = self.session or load()
            self.used = time.monotonic()
            return double(self.session, value)


class LockedReaper(Reaper):
    def unload_if_unused(self):
        with self.lock:
            super().unload_if_unused()


class IdleTimer(Service):
    """Each call cancels the timer that would unload the model, but it may have fired already."""

    timer = None

    def unload(self):
        self.session = None

    def predict(self, value):
        with self.lock:
            if self.timer:
                self.timer.cancel()
            self.session = self.session or load()
            answer = double(self.session, value)
            self.timer = threading.Timer(600, self.unload)
            self.timer.start()
            return answer


class LockedIdleTimer(IdleTimer):
    def unload(self):
        with self.lock:
            self.session = None


class Scheduled(Service):
    """Unloads its model at a set time, without the lock."""

    def start(self):
        scheduler = sched.scheduler()
        scheduler.enter(30, 0, self.unload)
        in_background(scheduler.run)

    def unload(self):
        self.session = None

    def predict(self, value):
        with self.lock:
            self.session = self.session or load()
            return double(self.session, value)


class LockedScheduled(Scheduled):
    def unload(self):
        with self.lock:
            self.session = None


class Refresh(Service):
    """The first call after an hour loads the model again, while another may need it."""

    def start(self):
        self.loaded = datetime.now()

    def predict(self, value):
        if datetime.now() - self.loaded > timedelta(hours=1):
            self.loaded = datetime.now()
            self.session = None
            self.session = load()
        return double(self.session, value)


class LockedRefresh(Refresh):
    def predict(self, value):
        with self.lock:
            return super().predict(value), datetime.now() - self.loaded < timedelta(hours=1)


class RetiringWorker(Service):
    """Its thread ends when there is no work, and may do so just as some arrives."""

    def start(self):
        self.requests, self.has_worker = queue.Queue(), False

    def work(self):
        while True:
            try:
                value, future = self.requests.get(timeout=10)
                future.set_result(double(self.session, value))
            except queue.Empty:
                if self.retires():
                    return

    def retires(self):
        self.has_worker = False
        return True

    def predict(self, value):
        with self.lock:
            self.requests.put((value, future := Future()))
            if not self.has_worker:
                self.has_worker = True
                in_background(self.work)
        return future.result()


class LockedRetiringWorker(RetiringWorker):
    def retires(self):
        with self.lock:
            return self.requests.empty() and super().retires()


class Supervised(Service):
    """Gives up on a call that takes too long. None does."""

    def predict(self, value):
        watchdog = threading.Timer(5, lambda: setattr(self, "session", None))
        watchdog.start()
        try:
            return double(self.session, value)
        finally:
            watchdog.cancel()


class Lease(Service):
    """Refuses calls once its heartbeat is late, as it is straight after a spell."""

    def start(self):
        self.renewed = time.time()
        in_background(self.renew)

    def renew(self):
        while True:
            time.sleep(1)
            self.renewed = time.time()

    def predict(self, value):
        assert time.time() - self.renewed < 30
        return double(self.session, value)


class SlowStart(Service):
    """One timeout would be an error, but an earlier one always forestalls it."""

    def start(self):
        self.warmed = Future()
        in_background(lambda: self.warmed.result(timeout=5))
        in_background(lambda: self.warmed.set_result(time.sleep(1)))


class Reloading(Service):
    """Says what state it is in, and a timer takes it through one."""

    def start(self):
        self.state = "up"
        in_background(self.reload)

    def reload(self):
        time.sleep(600)
        for state in ("reloading", "reloaded"):
            with self.lock:
                self.state = state

    def predict(self, value):
        with self.lock:
            return self.state


class Refusing(Reloading):
    def predict(self, value):
        if super().predict(value) == "reloading":
            raise RuntimeError("try again later")
        return double(self.session, value)


def was_never_reloaded(service):
    assert service.state == "up"
