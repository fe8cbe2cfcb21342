import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { ROOT, checkAffine, load, modelPath, ort, temporaryFolder } from "./support.mjs";

const [SAMPLE, CPU] = ["SampleExecutionProvider", "CPUExecutionProvider"];
const BUILD = process.env.ORTOLAN_BUILD ?? join(ROOT, "build/release");
const LIBRARY = join(BUILD, "samples/provider/libsample_provider.so");
const NO_FALLBACK = { session: { disable_cpu_ep_fallback: "1" } };

function register(t) {
  ort().registerExecutionProviderLibrary("sample", pathToFileURL(LIBRARY));
  t.after(() => ort().unregisterExecutionProviderLibrary("sample"));
}

/** Runs `body` in a process of its own, where `create` makes a session that prefers the sample. */
function child(body, variables = {}) {
  const prelude = `
    const ort = require("ortolan");
    ort.registerExecutionProviderLibrary("sample", ${JSON.stringify(LIBRARY)});
    const create = (options) =>
      ort.InferenceSession.create(${JSON.stringify(modelPath("arithmetic"))}, { executionProviders: ["sample"], ...options });
    const x = new ort.Tensor("float32", [1, 2], [1, 2]);
    const run = async (session) => (await session.run({ a: x, b: x })).scaled.data.join();`;
  const script = `${prelude}\n(async () => { ${body} })()`;
  const options = { cwd: ROOT, env: { ...process.env, ...variables }, encoding: "utf8", timeout: 120_000 };
  const { status, stdout, stderr } = spawnSync(process.execPath, ["-e", script], options);
  assert.equal(status, 0, stderr);
  return { printed: stdout.trim(), log: stderr.split("\n").filter(Boolean) };
}

test("a library takes its nodes, and the report tells why not the others", async (t) => {
  register(t);
  assert.deepEqual(ort().listSupportedBackends()[1], { name: "sample", bundled: false });
  const session = await checkAffine(await load("affine", { executionProviders: [{ name: "sample", deviceId: 1 }] }));
  assert.deepEqual(session.providers, [SAMPLE, CPU]);
  assert.deepEqual(
    session.providerReport().map(({ op, provider, region, declined }) => [op, provider, region, declined]),
    [
      ["MatMul", CPU, null, { [SAMPLE]: "it has no MatMul" }],
      ["Add", SAMPLE, 0, {}],
    ],
  );
  await Promise.all([1, 2, 3, 4].map((fill) => checkAffine(session, fill, 8)));
  await session.release();
});

test("without fallback, a wrong option or a node on the CPU is an error", async (t) => {
  register(t);
  const create = (name, options) =>
    load(name, { executionProviders: [{ name: "sample", ...options }], extra: NO_FALLBACK });
  await (await create("arithmetic", { hostOutputs: true })).release();
  await assert.rejects(create("arithmetic", { deviceId: 2 }), { code: "ORTOLAN_PROVIDER_FAILED", message: /0 to 1/ });
  await assert.rejects(create("arithmetic", { hostOutputs: "yes" }), /host_outputs must be 0 or 1/);
  await assert.rejects(create("affine"), /would run on the CPU:\n.*it has no MatMul/);
});

test("what cannot be registered", () => {
  const { registerExecutionProviderLibrary, unregisterExecutionProviderLibrary } = ort();
  assert.throws(() => registerExecutionProviderLibrary("a", `${LIBRARY}.absent`), { code: "ORTOLAN_NO_SUCH_FILE" });
  assert.throws(() => registerExecutionProviderLibrary("a", modelPath("affine")), /cannot load/);
  assert.throws(() => registerExecutionProviderLibrary(1, LIBRARY), /must be a string/);
  assert.throws(() => unregisterExecutionProviderLibrary("a"), /no library is registered/);
});

for (const call of ["version", "open", "create", "claim", "compile"]) {
  test(`the CPU takes over with one warning if ${call} fails`, () => {
    const { printed, log } = child(
      `const session = await create();
       const refusal = await create({ extra: ${JSON.stringify(NO_FALLBACK)} }).catch((error) => error.code);
       console.log(await run(session), session.providers.join(), refusal);`,
      { SAMPLE_PROVIDER_FAIL: call },
    );
    assert.equal(printed, `20,40 ${CPU} ORTOLAN_PROVIDER_FAILED`);
    assert.equal(log.length, 1);
    assert.match(log[0], call === "version" ? /built for version 2 .* upgrade Ortolan/ : /SAMPLE_PROVIDER_FAIL is set/);
  });
}

test("a run that fails rejects, and the session lives", () => {
  const { printed } = child(`
    const session = await create();
    process.env.SAMPLE_PROVIDER_FAIL = "run";
    const code = await run(session).catch((error) => error.code);
    delete process.env.SAMPLE_PROVIDER_FAIL;
    console.log(code, await run(session));`);
  assert.equal(printed, "ORTOLAN_PROVIDER_FAILED 20,40");
});

test('"cuda" is used if it is listed, and is one warning if not', () => {
  const { printed, log } = child(`
    const session = await create({ executionProviders: ["cuda", "cpu"] });
    console.log(await run(session), session.providers[0], ort.listSupportedBackends().some(({ name }) => name === "cuda"));`);
  if (log.length === 0) return assert.equal(printed, "20,40 CUDAExecutionProvider true");
  assert.equal(printed, `20,40 ${CPU} false`);
  assert.match(log.join("\n"), /^.*CUDAExecutionProvider is not available: .+$/);
});

test("a CUDA library beside the addon is found", (t) => {
  const folder = temporaryFolder(t);
  for (const entry of ["package.json", "bindings/node/lib", "bindings/node/bin"]) {
    cpSync(join(ROOT, entry), join(folder, entry), { recursive: true });
  }
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  const { addonPath } = createRequire(join(folder, "package.json"))("./bindings/node/lib/addon-path.js");
  const renamed = readFileSync(LIBRARY, "latin1").replaceAll(SAMPLE, "CUDAExecutionProvider\0\0");
  writeFileSync(join(dirname(addonPath), "libortolan_cuda.so"), renamed, "latin1");
  const { printed } = child(`
    ort.unregisterExecutionProviderLibrary("sample");
    const copy = require(${JSON.stringify(folder)});
    const session = await copy.InferenceSession.create(${JSON.stringify(modelPath("arithmetic"))}, { executionProviders: ["cuda"] });
    console.log(await run(session), session.providers[0], JSON.stringify(copy.listSupportedBackends()[1]));`);
  assert.equal(printed, '20,40 CUDAExecutionProvider {"name":"cuda","bundled":true}');
});

const TRACED = { SAMPLE_PROVIDER_TRACE: "1", ORTOLAN_LOG: "verbose" };

test("an unregistered library goes with its last session", () => {
  const { log } = child(
    `const session = await create();
     ort.unregisterExecutionProviderLibrary("sample");
     console.error(await run(session));
     await session.release();
     console.error("released");`,
    TRACED,
  );
  const events = ["20,40", "sample: close", "released"];
  assert.deepEqual(
    log.filter((line) => events.includes(line)),
    events,
  );
});

const ENDINGS = {
  "a natural exit": "globalThis.session = await create(); await run(session);",
  "process.exit during runs": "const s = await create(); for (let i = 0; i < 99; ++i) run(s); process.exit();",
  "a terminated worker": `
    const code = \`require("ortolan").InferenceSession.create(${JSON.stringify(modelPath("arithmetic"))}, { executionProviders: ["sample"] })
      .then((session) => { globalThis.kept = session; setInterval(() => {}, 9); require("node:worker_threads").parentPort.postMessage(0); })\`;
    const worker = new (require("node:worker_threads").Worker)(code, { eval: true });
    worker.on("message", () => worker.terminate());`,
};

// Exit listeners run before `main` returns.
for (const [ending, body] of Object.entries(ENDINGS)) {
  test(`the library is unloaded in time on ${ending}`, () => {
    const { log } = child(`process.on("exit", () => console.error("exit listener")); ${body}`, TRACED);
    const events = log.map((line) => line.replace("[ortolan verbose] ", "")).slice(-4);
    assert.deepEqual(events, ["sample: close", `${SAMPLE} unloaded`, "environment released", "exit listener"]);
  });
}
