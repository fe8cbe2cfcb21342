import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { InferenceSession, Tensor } from "ortolan";
import { MODELS, ROOT, checkAffine, filled, floats, load, modelPath } from "./support.mjs";

/** The promise must reject, and the call itself not throw. */
async function assertRefused(promise, message, code = "INVALID_ARGUMENT") {
  await assert.rejects(promise, { message, code: `ORTOLAN_${code}` });
}

const BYTES = readFileSync(modelPath("affine"));
const x = filled(1, 1);

function spoiled(spoil) {
  const tensor = filled(1, 1);
  spoil(tensor);
  return { x: tensor };
}

const BAD_MODELS = [
  [[modelPath("absent")], /absent\.onnx/, "NO_SUCH_FILE"],
  [[BYTES.subarray(0, 1000)], /ONNX/, "INVALID_PROTOBUF"],
  [[Buffer.from("<!DOCTYPE html>")], /ONNX/, "INVALID_PROTOBUF"],
  [[new Uint8Array()], /empty/, "INVALID_PROTOBUF"],
  [[modelPath("unknown")], /Frobnicate.*Twiddle/s, "NOT_IMPLEMENTED"],
  [[], /the model must be a path or a buffer, but is undefined/],
  [[Promise.resolve(BYTES)], /but is a Promise/],
  [[`${modelPath("affine")}\0.txt`], /the model must be a path/],
  [["https://localhost/model.onnx"], /downloads nothing/],
  [[new ArrayBuffer(4), 2, 3], /byteOffset 2 and byteLength 3 are not a part of a buffer of 4 bytes/],
  [[new ArrayBuffer(4), 0, "3"], /byteLength must be a number/],
  [[BYTES, "cpu"], /the session's options must be an object, but is 'cpu'/],
  [[BYTES, { intraOpNumThreads: -1 }], /intraOpNumThreads must be a whole number/],
  [[BYTES, { graphOptimizationLevel: 99 }], /one of disabled, basic, extended, layout, all, but is 99/],
  [[BYTES, { logSeverityLevel: 5 }], /logSeverityLevel must be a whole number from 0 to 4/],
  [[BYTES, { executionProviders: "cpu" }], /executionProviders must be an array/],
  [[BYTES, { executionProviders: [{}] }], /executionProviders\[0\] must be a name/],
  [[BYTES, { freeDimensionOverrides: { batch: 1.5 } }], /freeDimensionOverrides\.batch must be a whole number/],
  [[BYTES, { externalData: [{ path: "w" }] }], /the data of externalData\[0\] must be a path or a buffer/],
  [[BYTES, { externalData: [modelPath("absent")] }], /absent\.onnx/, "NO_SUCH_FILE"],
  [[BYTES, { signal: new AbortController() }], /signal must be an AbortSignal, but is an AbortController/],
];

for (const [args, message, code] of BAD_MODELS) {
  test(`create: ${message.source}`, () => assertRefused(InferenceSession.create(...args), message, code));
}

test("a folder is not a model", () => assert.rejects(InferenceSession.create(MODELS), /folder|directory/));

test("the constructor points to create", () => {
  assert.throws(() => new InferenceSession(modelPath("affine")), /InferenceSession\.create/);
});

const BAD_RUNS = [
  [[], /the feeds must be an object with input names as its keys, but is undefined/],
  [[x], /the feeds must be .* but is a Tensor/],
  [[[x]], /the feeds must be .* but is an Array/],
  [[new Map([["x", x]])], /the feeds must be .* but is a Map/],
  [[{ X: x }], /input "x" is missing: the model takes "x", and was fed "X"/],
  [[{ x: null }], /input "x" must be a Tensor, but is null/],
  [[{ x: x.data }], /input "x" must be a Tensor, but is a Float32Array/],
  [[{ x: new Tensor("int32", new Int32Array(256), [1, 256]) }], /input "x" is int32, but the model wants float32/],
  [[{ x: filled(1, 1, 3) }], /input "x" .*256/],
  [[{ x: floats(x.data) }], /input "x" .*256/],
  [[{ x: floats([1], Array(40).fill(1)) }], /32/],
  [[spoiled((tensor) => tensor.dispose())], /input "x" has been disposed/],
  [[spoiled(({ data }) => structuredClone(data, { transfer: [data.buffer] }))], /was its buffer transferred/],
  [[spoiled(({ dims }) => (dims[0] = 2 ** 40))], /needs data of length \d+, but has 256/],
  [[spoiled(({ dims }) => dims.fill(-16))], /dims\[0\] of input "x" must be a whole number/],
  [[spoiled((tensor) => (tensor.type = "float64"))], /must be of class Float64Array, but is a Float32Array/],
  [[spoiled((tensor) => (tensor.dataLocation = "gpu-buffer"))], /the location of input "x" must be 'cpu'/],
  [[{ x }, ["z"]], /the model has no output "z"; it has "y"/],
  [[{ x }, { z: null }], /the model has no output "z"/],
  [[{ x }, []], /at least one output/],
  [[{ x }, [0]], /each of the fetches must be a name, but is 0/],
  [[{ x }, "y"], /the fetches must be an array of names/],
  [[{ x }, x], /the fetches must be .* but is a Tensor/],
  [[{ x }, { y: x.data }], /the fetch "y" must be a Tensor or null/],
  [[{ x }, { y: spoiled((tensor) => tensor.dispose()).x }], /the tensor given for output "y" has been disposed/],
  [[{ x }, ["y"], 5], /the run's options must be an object, but is 5/],
  [[{ x }, { signal: true }], /signal must be an AbortSignal/],
  [[{ x }, { activeLoraAdapters: [{}] }], /LoRA/, "NOT_IMPLEMENTED"],
];

for (const [args, message, code] of BAD_RUNS) {
  test(`run: ${message.source}`, async () => {
    const session = await load("affine");
    await assertRefused(session.run(...args), message, code);
    await checkAffine(session);
  });
}

const BAD_VALUES = [
  ["gather", new Tensor("int64", [5]), /node "lookup" \(Gather\): index 5/],
  ["zeros", new Tensor("int64", [2 ** 50]), /cannot allocate/, "OUT_OF_MEMORY"],
  ["same_string", new Tensor("string", ["a", 1]), /element 1 of input "x" must be a string, but is 1/],
  ["same_int4", new Tensor("int4", new Uint8Array(4)), /int4\[4\], which needs data of length 2, but has 4/],
  ["sequence", x, /input "x", a sequence, must be an array, but is a Tensor/],
  ["sequence", [x, 1], /item 1 of input "x" must be a Tensor/],
  ["count_strings", [["a", 1]], /input "x" must be a Map, but is an Array/],
  ["count_strings", { a: "1" }, /a value of input "x" must be a number, but is '1'/],
  ["count_integers", new Map([[2n ** 63n, 1]]), /a key of input "x" must be a 64-bit integer/],
  ["to_bfloat16", x, /output "y" is bfloat16, which a Tensor cannot hold/, "NOT_IMPLEMENTED"],
];

for (const [model, value, message, code] of BAD_VALUES) {
  test(`${model}: ${message.source}`, async () => assertRefused((await load(model)).run({ x: value }), message, code));
}

test("an output that fits in memory once but not twice is an error", () => {
  const code = `const { InferenceSession, Tensor } = require("ortolan");
    InferenceSession.create(${JSON.stringify(modelPath("zeros"))}, { intraOpNumThreads: 1 }).then(async (session) => {
      const zeros = (size) => session.run({ x: new Tensor("int64", [size]) });
      await zeros(2 ** 27).catch((error) => console.log(error.message));
      console.log((await zeros(2 ** 24)).y.data.length);
    })`;
  const limited = ["-c", 'ulimit -d 1000000 && exec "$0" -e "$1"', process.execPath, code];
  const { stdout, stderr } = spawnSync("sh", limited, { cwd: ROOT, encoding: "utf8" });
  assert.match(stdout + stderr, /^there is no memory to copy an output of 512\S* MiB.*\n16777216\n$/);
});

test("the stack of an error from the core leads to the caller", async () => {
  const session = await load("gather");
  const lookUpTooFar = async () => await session.run({ x: new Tensor("int64", [5]) });
  await assert.rejects(lookUpTooFar(), { stack: /lookUpTooFar/ });
});
