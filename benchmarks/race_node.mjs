// Races Ortolan with onnxruntime-node on workloads that zoo.py has built: a large model, a tiny one, and many requests
// at once. Usage: node benchmarks/race_node.mjs, from a folder where onnxruntime-node is installed.
//
// The engines take turns. The ratio is onnxruntime-node's time over Ortolan's, as the median of the rounds.

import { createRequire } from "node:module";
import { availableParallelism, homedir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as ortolan from "ortolan";

/** @typedef {typeof ortolan} Engine */
/** @typedef {{name: string, model: string, requests: number, feeds: (engine: Engine) => Record<string, ortolan.Tensor>}} Workload */

const ZOO = process.env.ORTOLAN_ZOO ?? join(homedir(), ".cache", "ortolan-zoo");
const ROUNDS = 7;
const TURN_MS = 250;
// Long enough for the last engine's threads to stop spinning.
const PAUSE_MS = 150;

/** @type {Engine[]} */
const ENGINES = [ortolan, createRequire(resolve("index.js"))("onnxruntime-node")];

/** @type {(name: string, dims: number[]) => Workload["feeds"]} */
const floats = (name, dims) => (engine) => {
  const data = Float32Array.from({ length: dims.reduce((a, b) => a * b) }, (_, i) => Math.sin(i));
  return { [name]: new engine.Tensor("float32", data, dims) };
};

/** @type {Workload["feeds"]} */
function query({ Tensor }) {
  const row = (/** @type {(index: number) => number} */ value) =>
    new Tensor(
      "int64",
      Array.from({ length: 20 }, (_, i) => value(i)),
      [1, 20],
    );
  return { input_ids: row((i) => 2000 + 37 * i), attention_mask: row(() => 1), token_type_ids: row(() => 0) };
}

/** @type {Workload[]} */
const WORKLOADS = [
  { name: "resnet50", model: "resnet50", requests: 1, feeds: floats("pixel_values", [1, 3, 224, 224]) },
  { name: "minilm", model: "minilm", requests: 1, feeds: query },
  { name: "minilm, 32 at once", model: "minilm", requests: 32, feeds: query },
  { name: "tiny_mlp", model: "tiny_mlp", requests: 1, feeds: floats("X", [1, 50]) },
  { name: "tiny_mlp, 256 at once", model: "tiny_mlp", requests: 256, feeds: floats("X", [1, 50]) },
];

/** @type {(values: number[]) => number} */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** @type {(run: () => Promise<unknown>, requests: number) => Promise<number>} */
async function millisecondsARequest(run, requests) {
  await sleep(PAUSE_MS);
  await run();
  const start = performance.now();
  let done = 0;
  for (; performance.now() - start < TURN_MS; done += requests) {
    await (requests === 1 ? run() : Promise.all(Array.from({ length: requests }, run)));
  }
  return (performance.now() - start) / done;
}

/** @type {(outputs: Record<string, ortolan.Tensor>[]) => boolean} */
function agree([ours, theirs]) {
  return Object.entries(theirs).every(([name, { data }]) =>
    Array.from({ length: data.length }, (_, i) => Number(ours[name].data[i]) - Number(data[i])).every(
      (gap) => Math.abs(gap) < 1e-3,
    ),
  );
}

for (const { name, model, requests, feeds } of WORKLOADS) {
  const racers = [];
  for (const engine of ENGINES) {
    const options = { intraOpNumThreads: availableParallelism() };
    const session = await engine.InferenceSession.create(join(ZOO, model, "model.onnx"), options);
    const inputs = feeds(engine);
    racers.push({ session, run: () => session.run(inputs), times: /** @type {number[]} */ ([]) });
  }
  if (!agree(await Promise.all(racers.map(({ run }) => run())))) throw new Error(`${name}: the outputs differ`);
  for (let round = 0; round < ROUNDS; round++) {
    for (const { run, times } of racers) times.push(await millisecondsARequest(run, requests));
  }
  const [ours, theirs] = racers.map(({ times }) => times);
  const ratio = median(theirs.map((time, round) => time / ours[round]));
  console.log(
    `${name.padEnd(22)} ${median(ours).toPrecision(3)} ms, onnxruntime-node ${median(theirs).toPrecision(3)} ms: ratio ${ratio.toFixed(2)}`,
  );
  for (const { session } of racers) await session.release();
}
