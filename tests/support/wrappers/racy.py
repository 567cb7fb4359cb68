"""Wrappers with a race each. correct.py mends them. They load double.onnx from the working directory."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import onnxruntime as ort


def load():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession("double.onnx", options)


def double(session, value):
    return session.run(None, {"x": np.full(4, value, "f")})[0]


@dataclass
class Answer:
    number: int
    values: np.ndarray


class Buffer:
    """Fills one input buffer for every request."""

    def __init__(self):
        self.session, self.buffer = load(), np.zeros(4, "f")

    def predict(self, value):
        self.buffer[:] = value
        return self.session.run(None, {"x": self.buffer})[0]


class Counter:
    """Numbers its requests, within one line."""

    def __init__(self):
        self.session, self.count = load(), 0

    def next_number(self):
        self.count += 1
        return self.count

    def predict(self, value):
        return Answer(self.next_number(), double(self.session, value))


class Cache:
    """Takes its RLock for each access, and not for the two together."""

    def __init__(self):
        self.session, self.lock, self.entries = load(), threading.RLock(), {}

    def has(self, key):
        with self.lock:
            return key in self.entries

    def predict(self, value):
        if not self.has(value):
            answer = double(self.session, value)
            with self.lock:
                self.entries = {value: answer}
        with self.lock:
            return self.entries[value]


class Pool:
    """A Semaphore lets two callers in, and both may choose the same buffer."""

    def __init__(self):
        self.session, self.slots = load(), threading.Semaphore(2)
        self.buffers, self.busy = [np.zeros(4, "f"), np.zeros(4, "f")], [False, False]

    def take(self):
        index = self.busy.index(False)
        self.busy[index] = True
        return index

    def predict(self, value):
        with self.slots:
            index = self.take()
            self.buffers[index][:] = value
            answer = self.session.run(None, {"x": self.buffers[index]})[0]
            self.busy[index] = False
            return answer


class Batcher:
    """One thread serves a Queue of requests, and all callers read one Queue of answers."""

    def __init__(self):
        self.session, self.requests, self.answers = load(), queue.Queue(), queue.Queue()
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            batch = [self.requests.get()]
            try:
                batch.append(self.requests.get(timeout=30))
            except queue.Empty:
                time.sleep(5)
            for value, answers in batch:
                answers.put(double(self.session, value))

    def predict(self, value):
        self.requests.put((value, self.answers))
        return self.answers.get()


class WarmUp:
    """An Event says that the model is ready, a line too early."""

    def __init__(self):
        self.session, self.ready = None, threading.Event()
        threading.Thread(target=self.warm_up).start()

    def warm_up(self):
        session = load()
        self.ready.set()
        self.session = session

    def predict(self, value):
        assert self.ready.wait(timeout=60)
        return double(self.session, value)


class Turns:
    """Looks at its flag outside the Condition, and so can miss the only wake-up."""

    def __init__(self):
        self.session, self.changed, self.is_busy = load(), threading.Condition(), False

    def enter(self):
        if self.is_busy:
            with self.changed:
                self.changed.wait()
        self.is_busy = True

    def predict(self, value):
        self.enter()
        answer = double(self.session, value)
        with self.changed:
            self.is_busy = False
            self.changed.notify()
        return answer


class Offloaded:
    """Hands the work to a future, which reads its input from the object."""

    def __init__(self):
        self.session, self.executor = load(), ThreadPoolExecutor(2)

    def work(self):
        return double(self.session, self.value)

    def predict(self, value):
        self.value = value
        return self.executor.submit(self.work).result(timeout=60)


MODEL_LOCK, STATISTICS_LOCK = threading.Lock(), threading.Lock()


class TwoLocks:
    """Takes two locks, made at import, in an order that depends on the request."""

    def __init__(self):
        self.session = load()

    def locks(self, value):
        return (MODEL_LOCK, STATISTICS_LOCK) if value % 2 else (STATISTICS_LOCK, MODEL_LOCK)

    def predict(self, value):
        outer, inner = self.locks(value)
        with outer:  # noqa: SIM117
            with inner:
                return double(self.session, value)


class Unloading:
    """Frees its session with its last caller, but outside the lock. It takes two switches to lose one in use."""

    def __init__(self):
        self.session, self.lock, self.callers = None, threading.Lock(), 0

    def leave(self):
        with self.lock:
            self.callers -= 1
            is_last = self.callers == 0
        if is_last:
            self.session = None

    def predict(self, value):
        with self.lock:
            self.callers += 1
            self.session = self.session or load()
        answer = double(self.session, value)
        self.leave()
        return answer


class Note:
    pass


class LongRequest:
    """Of 2,000 passes through the same lines, one is on an object that the threads share."""

    def __init__(self):
        self.session, self.note = load(), Note()

    def notes(self):
        return [self.note if number == 1234 else Note() for number in range(2000)]

    def predict(self, value):
        total = 0
        for note in self.notes():
            note.value = value
            total += note.value
        return total, double(self.session, value)
