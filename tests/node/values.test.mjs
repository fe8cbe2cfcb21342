import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import * as common from "onnxruntime-common";
import { Tensor } from "ortolan";
import { floats, load } from "./support.mjs";

const run = async (model, x) => (await (await load(model)).run({ x })).y;

const SAMPLES = {
  float16: Uint16Array.of(0x3c00, 0x8000, 0x7c00),
  float32: Float32Array.of(NaN, -0, 1.5),
  float64: Float64Array.of(Math.PI, -Infinity, Number.MIN_VALUE),
  int4: Uint8Array.of(0x8f, 0x07),
  int8: Int8Array.of(-128, 0, 127),
  int16: Int16Array.of(-32768, 0, 32767),
  int32: Int32Array.of(-(2 ** 31), 0, 2 ** 31 - 1),
  int64: BigInt64Array.of(-(2n ** 63n), 0n, 2n ** 63n - 1n),
  uint4: Uint8Array.of(0xf0, 0x09),
  uint8: Uint8Array.of(0, 1, 255),
  uint16: Uint16Array.of(0, 1, 65535),
  uint32: Uint32Array.of(0, 1, 2 ** 32 - 1),
  uint64: BigUint64Array.of(0n, 1n, 2n ** 64n - 1n),
  bool: Uint8Array.of(1, 0, 1),
  string: ["", "a\0b", "größe 🐦"],
};

test("outputs share memory with no input and no other output", async () => {
  const session = await load("cache");
  const x = new Tensor("float32", [1, 2], [1, 2, 1, 1]);
  let past = x;
  for (let step = 0; step < 3; step++) {
    const { present, same, old } = await session.run({ past, x });
    assert.equal(new Set([past, present, same, old].map(({ data }) => data.buffer)).size, 4);
    for (const { data } of [past === x ? old : past, present, old]) data.fill(7);
    past = same;
  }
  assert.deepEqual([...past.data], [1, 1, 1, 1, 2, 2, 2, 2]);
});

for (const [type, data] of Object.entries(SAMPLES)) {
  test(`${type} passes in and out: as a matrix, a scalar, empty, and into a given tensor`, async () => {
    const session = await load(`same_${type}`);
    assert.equal(session.inputMetadata[0].type, type);
    const matrix = new Tensor(type, data, [1, 3]);
    for (const x of [matrix, new Tensor(type, data.slice(-1), []), new Tensor(type, data.slice(0, 0), [2, 0])]) {
      assert.deepEqual((await session.run({ x })).y, x);
    }
    const y = new Tensor(type, data.toReversed(), [1, 3]);
    await session.run({ x: matrix }, { y });
    assert.deepEqual(y, matrix);
  });
}

test("the core reads narrow types as onnxruntime lays them out", async () => {
  const expected = { int4: [-1, -8, 7], uint4: [0, 15, 9], float16: [1, -0, Infinity] };
  for (const [type, numbers] of Object.entries(expected)) {
    assert.deepEqual(await run(`from_${type}`, new Tensor(type, SAMPLES[type], [3])), floats(numbers));
  }
  assert.deepEqual(await run("from_bool", new Tensor("bool", Uint8Array.of(0, 1, 2, 255))), floats([0, 1, 1, 1]));
});

test("data may be a view, shared, or from another realm", async () => {
  const shared = new Float32Array(new SharedArrayBuffer(8));
  shared.set([1, 2]);
  for (const data of [Float32Array.of(9, 1, 2, 9).subarray(1, 3), shared, runInNewContext("Float32Array.of(1, 2)")]) {
    assert.deepEqual(await run("same_float32", { type: "float32", dims: [2], data }), floats([1, 2]));
  }
  assert.deepEqual((await run("same_uint8", new Tensor("uint8", Buffer.from("hi")))).data, Uint8Array.of(104, 105));
});

test("a tensor may come from another copy of onnxruntime-common", async () => {
  assert.notEqual(common.Tensor, Tensor);
  const y = await run("same_float32", new common.Tensor("float32", [1, 2]));
  assert.ok(y instanceof Tensor);
  assert.deepEqual(y, floats([1, 2]));
});

test("a sequence is an array", async () => {
  for (const items of [[floats([1]), floats([2, 3], [2, 1])], []])
    assert.deepEqual(await run("sequence", items), items);
});

test("an optional is its value or null", async () => {
  assert.deepEqual(await run("optional", floats([1])), floats([1]));
  for (const nothing of [null, undefined]) assert.equal(await run("optional", nothing), null);
});

test("a classifier's scores are an array of Maps", async () => {
  const x = floats([0.25, 0.75, 1, 0], [2, 2]);
  const maps = (a, b) => [new Map().set(a, 0.25).set(b, 0.75), new Map().set(a, 1).set(b, 0)];
  assert.deepEqual(await run("zip_strings", x), maps("no", "yes"));
  assert.deepEqual(await run("zip_integers", x), maps(7n, 2n ** 60n));
});

test("a map is fed as a Map, or as an object if its keys are strings", async () => {
  for (const counts of [new Map().set("c", 3).set("a", 1), { c: 3, a: 1 }]) {
    assert.deepEqual(await run("count_strings", counts), floats([1, 0, 3], [1, 3]));
  }
  assert.deepEqual(await run("count_strings", new Map()), floats([0, 0, 0], [1, 3]));
  assert.deepEqual(await run("count_integers", new Map().set(2n ** 60n, 2).set(7, 1)), floats([1, 2], [1, 2]));
});

test("any text can name an input or an output", async () => {
  const outputs = await (await load("odd_names")).run({ größe: floats([1]) }, ["__proto__"]);
  assert.deepEqual(Object.entries(outputs), [["__proto__", floats([-1])]]);
});
