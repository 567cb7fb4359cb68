"""A small service that batches its requests for one session, as a bare ASGI app. batching.yaml races it."""

import asyncio
import json

import numpy as np
import onnx
import onnxruntime as ort

MODEL = '<ir_version: 8, opset_import: ["": 17]> twice (float[N] x) => (float[N] y) { y = Add(x, x) }'


class Faulty:
    """It drops the requests whose clients have gone, but only after their answers were computed."""

    def __init__(self):
        self.session = ort.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString())
        self.waiting = asyncio.Queue()

    def infer(self, values):
        return self.session.run(None, {"x": np.float32(values)})[0].tolist()

    def deliver(self, futures, answers):
        alive = [future for future in futures if not future.done()]
        for future, answer in zip(alive, answers, strict=False):
            future.set_result(answer)

    async def batch_for_ever(self):
        while True:
            batch = [await self.waiting.get()]
            await asyncio.sleep(0.01)
            while not self.waiting.empty():
                batch.append(self.waiting.get_nowait())
            values, futures = zip(*batch, strict=True)
            self.deliver(futures, await asyncio.to_thread(self.infer, values))

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            await receive()
            self.batcher = asyncio.create_task(self.batch_for_ever())
            await send({"type": "lifespan.startup.complete"})
            return
        value = json.loads((await receive())["body"])["x"]
        self.waiting.put_nowait((value, future := asyncio.get_running_loop().create_future()))
        answer = json.dumps({"y": await future})
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
        await send({"type": "http.response.body", "body": answer.encode()})


class Fixed(Faulty):
    def deliver(self, futures, answers):
        for future, answer in zip(futures, answers, strict=True):
            if not future.done():
                future.set_result(answer)
