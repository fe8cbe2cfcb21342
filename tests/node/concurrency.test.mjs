import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { getEventListeners } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { InferenceSession, Tensor } from "ortolan";
import { assertAll, checkAffine, filled, load, loopFeeds, modelPath } from "./support.mjs";

test("200 runs started together each get their own result", async () => {
  const session = await load("affine");
  await Promise.all(Array.from({ length: 200 }, (_, i) => checkAffine(session, i, 1 + i)));
});

test("the event loop turns while a model loads", async () => {
  let [turns, loading] = [0, true];
  const loaded = load("chain").finally(() => (loading = false));
  for (; loading; turns++) await nextTurn();
  await loaded;
  assert.ok(turns > 10, `${turns} turns`);
});

test("a loop that awaits short runs lets timers fire", async () => {
  const session = await load("affine");
  let fired = false;
  setTimeout(() => (fired = true), 20);
  while (!fired) await checkAffine(session, 1, 1);
});

test("a short run does not wait for a long one", async () => {
  const [session, controller] = [await load("loop"), new AbortController()];
  const endless = session.run(loopFeeds(), { signal: controller.signal });
  assertAll(await session.run(loopFeeds(1)), 2);
  controller.abort();
  await assert.rejects(endless);
});

test("a session that has been quick neither blocks on an endless run nor overlooks an abort", async () => {
  const session = await load("counter");
  const count = (times, signal) => session.run({ n: new Tensor("int64", [times], []) }, { signal });
  const warmUp = async () => {
    for (let i = 0; i < 3000; i++) assert.equal((await count(1)).y.data[0], 1);
  };
  await warmUp();
  const controller = new AbortController();
  const aborted = count(1, controller.signal);
  controller.abort();
  await assert.rejects(aborted, { name: "AbortError" });
  await warmUp();
  const endless = new AbortController();
  setTimeout(() => endless.abort(), 10);
  await assert.rejects(count(Number.MAX_SAFE_INTEGER, endless.signal), { name: "AbortError" });
  assert.equal((await count(7)).y.data[0], 7);
});

test("inputs are copied before run returns", async () => {
  const session = await load("loop");
  const [changed, transferred] = [loopFeeds(20), loopFeeds(20)];
  const runs = [session.run(changed), session.run(transferred)];
  changed.x.data.fill(9);
  structuredClone(transferred.x.data.buffer, { transfer: [transferred.x.data.buffer] });
  for (const outputs of await Promise.all(runs)) assertAll(outputs, 2);
});

test("a model's bytes are copied before create returns", async () => {
  const bytes = readFileSync(modelPath("affine"));
  const loading = InferenceSession.create(bytes);
  bytes.fill(0);
  await checkAffine(await loading);
});

test("outputs are the caller's: later runs leave them alone, and they can be transferred", async () => {
  const session = await load("affine");
  const first = await session.run({ x: filled(1) });
  await checkAffine(session, 2);
  await session.release();
  const data = structuredClone(first.y.data, { transfer: [first.y.data.buffer] });
  assertAll({ y: { data } }, 3);
  assert.equal(first.y.data.length, 0);
});

test("release lets the runs already started finish, and refuses later ones", async () => {
  for (const delay of [0, 5]) {
    const session = await load("loop");
    const runs = Array.from({ length: 8 }, () => session.run(loopFeeds(20)));
    if (delay) await sleep(delay);
    await session.release();
    await assert.rejects(session.run(loopFeeds(1)), /released/);
    for (const outputs of await Promise.all(runs)) assertAll(outputs, 2);
    await session.release();
  }
});

test("Symbol.asyncDispose releases", async () => {
  const session = await load("affine");
  await session[Symbol.asyncDispose]();
  await assert.rejects(checkAffine(session), /released/);
});

test("a signal stops a run with its reason, and the session stays usable", async () => {
  const session = await load("loop");
  await assert.rejects(session.run(loopFeeds(), { signal: AbortSignal.abort("too late") }), /too late/);
  const controller = new AbortController();
  setTimeout(() => controller.abort(), 20);
  await assert.rejects(session.run(loopFeeds(), ["y"], { signal: controller.signal }), { name: "AbortError" });
  await assert.rejects(session.run(loopFeeds(), { terminate: true }), { code: "ORTOLAN_STOPPED" });
  assertAll(await session.run(loopFeeds(3)), 2);
});

test("AbortSignal.timeout stops a run", async () => {
  const session = await load("loop");
  await assert.rejects(session.run(loopFeeds(), { signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
});

test("a signal stops a load", async () => {
  const controller = new AbortController();
  const loading = load("chain", { signal: controller.signal });
  controller.abort();
  await assert.rejects(loading, { name: "AbortError" });
});

test("a signal that never fires keeps no listener", async () => {
  const { signal } = new AbortController();
  await (await load("affine", { signal })).run({ x: filled(1) }, { signal });
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("asynchronous context survives a run", async () => {
  const [session, storage] = [await load("affine"), new AsyncLocalStorage()];
  const runAs = (id) => storage.run(id, () => checkAffine(session).then(() => storage.getStore()));
  assert.deepEqual(await Promise.all([1, 2, 3].map(runAs)), [1, 2, 3]);
});
