"""asyncio services. Each faulty one is followed by its mended twin, and `predict(value)` gives twice the value."""

import asyncio
import threading


class UnlockedAcrossAnAwait:
    count = 0

    async def next(self):
        seen = self.count
        await asyncio.sleep(0)
        self.count = seen + 1
        return seen

    async def predict(self, value):
        return await self.next()


class LockedAcrossAnAwait(UnlockedAcrossAnAwait):
    def __init__(self):
        self.lock = asyncio.Lock()

    async def predict(self, value):
        async with self.lock:
            return await self.next()


class NoAwait:
    """Threads could preempt it, but another task cannot."""

    count = 0

    async def predict(self, value):
        seen = self.count
        self.count = seen + 1
        return seen


class BufferBehindThreads:
    def infer(self, value):
        self.buffer = value
        return 2 * self.buffer

    async def predict(self, value):
        return await asyncio.to_thread(self.infer, value)


class GateFreedByACancel(BufferBehindThreads):
    def __init__(self):
        self.gate = asyncio.Semaphore(1)

    async def predict(self, value):
        async with self.gate:
            return await super().predict(value)


class GateShielded(GateFreedByACancel):
    async def predict(self, value):
        return await asyncio.shield(super().predict(value))


class PermitLostByACancel:
    def __init__(self):
        self.permits = asyncio.Semaphore(1)

    async def predict(self, value):
        await self.permits.acquire()
        await asyncio.sleep(1)
        self.permits.release()
        return 2 * value


class PermitKept(PermitLostByACancel):
    async def predict(self, value):
        async with self.permits:
            await asyncio.sleep(1)
            return 2 * value


class DeadlineOnItsOwnLoop(GateFreedByACancel):
    """Nothing can cancel a request but its deadline, which frees the gate while its thread runs on."""

    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def work(self, value):
        return GateFreedByACancel.predict(self, value)

    async def within_deadline(self, value):
        try:
            return await asyncio.wait_for(self.work(value), 30 * value)
        except TimeoutError:
            return None

    def predict(self, value):
        return asyncio.run_coroutine_threadsafe(self.within_deadline(value), self.loop)


class ShieldedOnItsOwnLoop(DeadlineOnItsOwnLoop):
    async def work(self, value):
        return await asyncio.shield(super().work(value))


class WorkerDiesOfACancel:
    def __init__(self):
        self.waiting, self.worker = asyncio.Queue(), None

    def answer(self, future, value):
        future.set_result(2 * value)

    async def work(self):
        while True:
            future, value = await self.waiting.get()
            await asyncio.sleep(0.01)
            self.answer(future, value)

    async def predict(self, value):
        self.worker = self.worker or asyncio.create_task(self.work())
        self.waiting.put_nowait((future := asyncio.get_running_loop().create_future(), value))
        return await future


class WorkerBearsACancel(WorkerDiesOfACancel):
    def answer(self, future, value):
        if not future.done():
            super().answer(future, value)
