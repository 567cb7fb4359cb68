"""Small classes for race_speed.py. Each has a race, which is gone if it is given a real lock."""

import contextlib
import threading


class Counter:
    def __init__(self, lock):
        self.lock, self.value = lock, 0

    def call(self):
        with self.lock:
            value = self.value
            self.value = value + 1

    def is_right(self):
        return self.value == 2


class LazyModel:
    def __init__(self, lock):
        self.lock, self.model, self.loads = lock, None, []

    def call(self):
        with self.lock:
            if self.model is None:
                self.loads.append("model")
                self.model = {"weight": 2}
        return self.model["weight"]

    def is_right(self):
        return len(self.loads) == 1


class BoundedCache:
    def __init__(self, lock):
        self.lock, self.entries, self.keys = lock, {}, ["a", "b"]

    def call(self):
        with self.lock:
            key = self.keys.pop() if self.keys else "c"
            if len(self.entries) >= 1:
                self.entries.clear()
            self.entries[key] = key.upper()

    def is_right(self):
        return len(self.entries) == 1


class Pool:
    def __init__(self, lock):
        self.lock, self.free, self.taken = lock, ["first", "second"], []

    def call(self):
        with self.lock:
            if self.free:
                session = self.free[0]
                self.taken.append(session)
                self.free = self.free[1:]

    def is_right(self):
        return sorted(self.taken) == ["first", "second"]


class Statistics:
    def __init__(self, lock):
        self.lock, self.totals = lock, {"calls": 0, "tokens": 0}

    def call(self):
        with self.lock:
            for name, amount in (("calls", 1), ("tokens", 7)):
                self.totals[name] += amount

    def is_right(self):
        return self.totals == {"calls": 2, "tokens": 14}


CLASSES = [Counter, LazyModel, BoundedCache, Pool, Statistics]


class NoLock:
    def __enter__(self):
        pass

    def __exit__(self, *exception):
        pass


def call(state):
    state.call()


def is_right(state):
    return state.is_right()


def with_ortstress(kind, is_locked):
    """Whether it passes completely."""
    import ortstress

    with contextlib.suppress(AssertionError):
        return ortstress.race(_set_up(kind, is_locked), call, call, check=is_right).complete
    return False


def with_frontrun(kind, is_locked):
    import frontrun

    return frontrun.explore(_set_up(kind, is_locked), [call, call], is_right, strategy="dpor").property_holds


def _set_up(kind, is_locked):
    return lambda: kind(threading.Lock() if is_locked else NoLock())
