// The time of one `await session.run(...)` on a model that only negates its input, beside onnxruntime-node.
// Usage: node benchmarks/node_overhead.mjs, from a folder where onnxruntime-node is installed.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import * as ortolan from "ortolan";

const ROUNDS = 9;
const ROUND_MS = 100;

/** @type {Record<string, typeof ortolan>} */
const engines = { ortolan, onnxruntime: createRequire(resolve("index.js"))("onnxruntime-node") };

/** A protobuf field of under 128 bytes. @type {(number: number, ...parts: (string | Buffer)[]) => Buffer} */
function field(number, ...parts) {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.of((number << 3) | 2, body.length), body]);
}
const floatTensor = field(2, field(1, Buffer.of(8, 1)));
const negate = field(1, field(1, "x"), field(2, "y"), field(4, "Neg"));
const graph = field(7, negate, field(11, field(1, "x"), floatTensor), field(12, field(1, "y"), floatTensor));
const model = Buffer.concat([Buffer.of(8, 10), field(8, Buffer.of(16, 17)), graph]);

/** @type {(run: () => Promise<unknown>) => Promise<number>} */
async function microseconds(run) {
  const start = performance.now();
  let calls = 0;
  for (; performance.now() - start < ROUND_MS; calls++) await run();
  return (1000 * (performance.now() - start)) / calls;
}

for (const size of [4, 150_528]) {
  const racers = [];
  for (const [name, { InferenceSession, Tensor }] of Object.entries(engines)) {
    const [session, x] = [await InferenceSession.create(model), new Tensor(new Float32Array(size))];
    racers.push({ name, run: () => session.run({ x }), times: /** @type {number[]} */ ([]) });
  }
  for (let round = 0; round < ROUNDS; round++) for (const { run, times } of racers) times.push(await microseconds(run));
  const medians = racers.map(({ name, times }) => `${name} ${times.sort((a, b) => a - b)[ROUNDS >> 1].toFixed(1)} µs`);
  console.log(`${size} floats: ${medians.join(", ")}`);
}
