import assert from "node:assert/strict";
import { cpSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as vite from "vite";
import { assertClose, python, temporaryFolder } from "../node/support.mjs";
import { TOOLS, openPage, project, serve } from "./support.mjs";

/** Bundles transformers.js in a project that has Ortolan under `name`, or else has onnxruntime-web. */
async function bundle(t, name, alias) {
  const root = project(t, name ? [name] : []);
  cpSync(join(TOOLS, "@huggingface"), join(root, "node_modules/@huggingface"), { recursive: true });
  for (const tool of ["onnxruntime-common", "onnxruntime-web"].filter((tool) => tool !== name)) {
    symlinkSync(join(TOOLS, tool), join(root, "node_modules", tool));
  }
  writeFileSync(join(root, "index.html"), '<script type="module" src="main.js"></script>');
  writeFileSync(
    join(root, "main.js"),
    'import { env, pipeline } from "@huggingface/transformers"; self.library = { env, pipeline };',
  );
  await vite.build({ root, base: "/app/", logLevel: "error", resolve: { alias }, build: { minify: false } });
  return join(root, "dist");
}

async function answers(isPeer, all) {
  const { env, pipeline } = self.library;
  Object.assign(env, {
    allowLocalModels: true,
    allowRemoteModels: false,
    localModelPath: "/hub/",
    useBrowserCache: false,
  });
  // Left alone, it would fetch onnxruntime's files from a CDN.
  const peer = `${origin}/peer/ort-wasm-simd-threaded.asyncify`;
  if (isPeer) env.backends.onnx.wasm.wasmPaths = { mjs: `${peer}.mjs`, wasm: `${peer}.wasm` };
  async function ask(task, model, options, ...question) {
    const answer = await pipeline(task, model, options);
    return answer(...question).finally(() => answer.dispose());
  }
  const texts = ["How to make bread", "A small bird sings in the hedge.", "What a dreadful film."];
  const embed = async (options) => [
    ...(await ask("feature-extraction", "embeddings", options, texts, { pooling: "mean", normalize: true })).data,
  ];
  const found = { version: env.backends.onnx.versions.ortolan ?? null, int8: await embed({}) };
  if (!all) return found;
  const exported = {
    dtype: "fp32",
    session_options: { externalData: [{ path: "model.onnx.data", data: "onnx/model.onnx.data" }] },
  };
  return {
    ...found,
    float32: await embed({ dtype: "fp32" }),
    classes: await ask("text-classification", "classes", structuredClone(exported), texts),
    tokens: await ask("text-generation", "tokens", structuredClone(exported), "The capital of France is", {
      max_new_tokens: 12,
      do_sample: false,
    }),
  };
}

test("transformers.js gives onnxruntime-web's answers, by an override or by an alias", async (t) => {
  const hub = temporaryFolder(t);
  python("tests/web/transformers_models.py", hub);
  async function ask(app, isPeer, all) {
    const { url } = await serve(t, {}, { app, hub, peer: join(TOOLS, "onnxruntime-web/dist") });
    const page = await openPage(t, `${url}/app/index.html`);
    await page.waitForFunction(() => "library" in self);
    const found = await page.evaluate(answers, isPeer, all);
    assert.deepEqual(
      page.requests.filter((request) => !request.includes(url) && !request.startsWith("data:")),
      [],
    );
    return found;
  }
  const theirs = await ask(await bundle(t), true, true);
  const ours = await ask(await bundle(t, "onnxruntime-web"), false, true);
  const aliased = await ask(await bundle(t, "ortolan", { "onnxruntime-web": "ortolan" }), false, false);

  assert.deepEqual([theirs.version, typeof ours.version], [null, "string"]);
  assert.deepEqual(aliased, { version: ours.version, int8: ours.int8 });
  assertClose(ours.float32, theirs.float32, 1e-5);
  assertClose(ours.int8, theirs.int8, 0.02);
  const each = (key) => [ours, theirs].map(({ classes }) => classes.map((found) => found[key]));
  assert.deepEqual(...each("label"));
  assertClose(...each("score"), 1e-4);
  assert.deepEqual(ours.tokens, theirs.tokens);
  assert.match(ours.tokens[0].generated_text, /Paris/);
});
