import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { DIST, headersFor, openPage, serve } from "./support.mjs";

/** Loads the affine model in a page, keeps its session, and gives the result for ones, which is 3. */
const three = (page, options = {}, script = "/dist/ortolan.mjs") =>
  page.evaluate(
    async (script, options) => {
      const ort = await import(script);
      self.session = await ort.InferenceSession.create("models/affine.onnx", options);
      const x = new ort.Tensor(new Float32Array(512 * 256).fill(1), [512, 256]);
      return (await self.session.run({ x })).y.data.at(-1);
    },
    script,
    options,
  );

async function expectWorkers(page, count) {
  for (let tries = 0; tries < 300 && page.workers().length !== count; tries++) await sleep(50);
  assert.equal(page.workers().length, count);
}

test("each WebAssembly file is under 4 MB", () => {
  for (const name of ["simd.wasm", "relaxed.wasm"]) assert.ok(statSync(join(DIST, name)).size <= 4e6, name);
});

for (const isolated of [false, true]) {
  const where = isolated ? "with isolation" : "without isolation";

  test(`the cases hold in a page ${where}`, async (t) => {
    const page = await openPage(t, (await serve(t, headersFor(isolated))).url);
    assert.equal(await page.evaluate(() => crossOriginIsolated), isolated);
    const failures = await page.evaluate(async () =>
      (await import("/tests/cases.mjs")).runCases(await import("/dist/ortolan.mjs"), `${origin}/models`),
    );
    assert.deepEqual([failures, page.warnings], [[], []]);
    await expectWorkers(page, 0);
  });

  test(`the cases hold in a worker ${where}`, async (t) => {
    const { url } = await serve(t, headersFor(isolated));
    const script = `import * as ort from "${url}/dist/ortolan.mjs"; import { runCases } from "${url}/tests/cases.mjs";
      postMessage(await runCases(ort, "${url}/models"));`;
    const failures = await (
      await openPage(t, url)
    ).evaluate((script) => {
      const worker = new Worker(URL.createObjectURL(new Blob([script], { type: "text/javascript" })), {
        type: "module",
      });
      return new Promise(
        (resolve) => (worker.onmessage = worker.onerror = (event) => resolve(event.data ?? event.message)),
      );
    }, script);
    assert.deepEqual(failures, []);
  });

  test(`${where}, it has ${isolated ? "threads" : "one thread"}, fetches one variant, and ends its workers`, async (t) => {
    const { url, asked } = await serve(t, headersFor(isolated));
    const page = await openPage(t, url);
    assert.equal(await three(page, { intraOpNumThreads: 2 }), 3);
    await expectWorkers(page, isolated ? 2 : 1);
    assert.deepEqual(
      new Set(asked),
      new Set(["/", "/dist/ortolan.mjs", "/dist/worker.js", "/dist/relaxed.wasm", "/models/affine.onnx"]),
    );
    await page.evaluate(() => self.session.release());
    await expectWorkers(page, 0);

    await three(page);
    await page.evaluate(() => delete self.session);
    await page.evaluate(() => self.gc({ execution: "async" }));
    await expectWorkers(page, 0);
  });

  test(`${where}, it can come from another origin`, async (t) => {
    const page = await openPage(t, (await serve(t, headersFor(isolated))).url);
    assert.equal(await three(page, { intraOpNumThreads: 2 }, `${(await serve(t)).url}/dist/ortolan.mjs`), 3);
    assert.deepEqual(page.warnings, []);
  });
}

test("ortolanPath says where its files are", async (t) => {
  const { url, asked } = await serve(t, {}, { moved: DIST });
  const page = await openPage(t, url);
  await page.evaluate(async () => void ((await import("/dist/ortolan.mjs")).env.wasm.ortolanPath = "moved"));
  assert.equal(await three(page), 3);
  assert.deepEqual(asked.filter((path) => /worker|wasm/.test(path)).sort(), [
    "/moved/relaxed.wasm",
    "/moved/worker.js",
  ]);
});

test("providers that it lacks fall back with one warning", async (t) => {
  const page = await openPage(t, (await serve(t)).url);
  for (const executionProviders of [["wasm"], ["cpu"], ["webgpu"], [{ name: "webgpu" }, "wasm"]]) {
    assert.equal(await three(page, { executionProviders }), 3);
  }
  assert.deepEqual(page.warnings, [
    "[ortolan warning] this build has no provider webgpu, so the model runs on the CPU",
  ]);
});

test("where workers are forbidden, it runs on the main thread and says so", async (t) => {
  const page = await openPage(t, (await serve(t, { "Content-Security-Policy": "worker-src 'none'" })).url);
  assert.deepEqual([await three(page), await three(page), page.warnings.length], [3, 3, 1]);
  assert.match(page.warnings[0], /main thread/);
});

test("where blob: URLs are forbidden, a run with a signal is not taken for a stopped one", async (t) => {
  const page = await openPage(t, (await serve(t, { "Content-Security-Policy": "connect-src 'self'" })).url);
  const result = await page.evaluate(async () => {
    const ort = await import("/dist/ortolan.mjs");
    const session = await ort.InferenceSession.create("models/counter.onnx");
    return (await session.run({ n: new ort.Tensor("int64", [5], []) }, { signal: new AbortController().signal })).y
      .data[0];
  });
  assert.equal(result, 5);
});
