// Each of two workers keeps one run's answer in a scratch buffer while it makes another run, and then uses it.
// With `shared` they have one buffer between them. With `own` each has its own.
const { InferenceSession, Tensor } = require("onnxruntime-node");
const { Worker, isMainThread, workerData } = require("worker_threads");

async function serve({ client, memory }) {
  const session = await InferenceSession.create("model.onnx", { intraOpNumThreads: Number(process.env.POOL ?? 1) });
  const double = async (row) => (await session.run({ x: new Tensor("float32", row, [1, 16]) })).y.data;
  const scratch = new Float32Array(memory);
  for (const x of [10 * client, 10 * client + 1]) {
    scratch.set(await double(new Float32Array(16).fill(x)));
    await double(new Float32Array(16));
    if ((await double(scratch.slice()))[0] !== 4 * x) process.exitCode = 1;
  }
  await session.release();
}

if (isMainThread) {
  const shared = new SharedArrayBuffer(64);
  for (const client of [1, 2]) {
    const memory = process.argv[2] === "shared" ? shared : new SharedArrayBuffer(64);
    const worker = new Worker(__filename, { workerData: { client, memory } });
    worker.on("exit", (status) => (process.exitCode ||= status));
  }
} else {
  serve(workerData);
}
