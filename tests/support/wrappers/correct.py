"""The wrappers of racy.py, mended."""

import queue
import threading

import racy
from racy import MODEL_LOCK, STATISTICS_LOCK, Note, double, load


class Buffer(racy.Buffer):
    def predict(self, value):
        return double(self.session, value)


class Counter(racy.Counter):
    lock = threading.Lock()

    def next_number(self):
        with self.lock:
            return super().next_number()


class Cache(racy.Cache):
    def predict(self, value):
        with self.lock:
            return super().predict(value)


class Pool(racy.Pool):
    lock = threading.Lock()

    def take(self):
        with self.lock:
            return super().take()


class Batcher(racy.Batcher):
    def predict(self, value):
        answers = queue.SimpleQueue()
        self.requests.put((value, answers))
        return answers.get()


class WarmUp(racy.WarmUp):
    def warm_up(self):
        self.session = load()
        self.ready.set()


class Turns(racy.Turns):
    def enter(self):
        with self.changed:
            self.changed.wait_for(lambda: not self.is_busy)
            self.is_busy = True


class Offloaded(racy.Offloaded):
    def predict(self, value):
        return self.executor.submit(double, self.session, value).result(timeout=60)


class TwoLocks(racy.TwoLocks):
    def locks(self, value):
        return MODEL_LOCK, STATISTICS_LOCK


class Unloading(racy.Unloading):
    def leave(self):
        with self.lock:
            self.callers -= 1
            if self.callers == 0:
                self.session = None


class LongRequest(racy.LongRequest):
    def notes(self):
        return [Note() for _ in range(2000)]
