import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import * as imported from "ortolan";
import { ROOT, checkAffine, modelPath } from "./support.mjs";

const require = createRequire(import.meta.url);
const [required, common] = [require("ortolan"), require("onnxruntime-common")];
const read = (file) => readFileSync(join(ROOT, file), "utf8");

test("require and import give the same things: all that onnxruntime-node exports", () => {
  for (const name of [...Object.keys(common), "listSupportedBackends"]) {
    assert.ok(required[name], name);
    assert.equal(imported[name], required[name], name);
  }
  assert.equal(imported.default, required);
  assert.equal(required.Tensor, common.Tensor);
});

test("the version is the one in VERSION", () => {
  const versions = [require("ortolan/package.json").version, JSON.parse(read("package-lock.json")).version];
  assert.deepEqual([...versions, required.env.versions.ortolan], Array(3).fill(read("VERSION").trim()));
});

test("the lock file names no registry", () => assert.doesNotMatch(read("package-lock.json"), /"resolved"/));

test("the CPU is a supported backend", () => {
  assert.deepEqual(required.listSupportedBackends()[0], { name: "cpu", bundled: true });
});

test("onnxruntime-common's own sessions can run on it, but the name cpu is left to onnxruntime-node", async () => {
  const create = (executionProviders) => common.InferenceSession.create(modelPath("affine"), { executionProviders });
  for (const providers of [undefined, ["ortolan"]]) await (await checkAffine(await create(providers))).release();
  await assert.rejects(create(["cpu"]), /backend not found/);
});
