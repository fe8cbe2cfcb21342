import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { ROOT, modelPath, temporaryFolder } from "../node/support.mjs";

test("a minimal build is under half the size, runs its model, and says what it lacks", async (t) => {
  const out = temporaryFolder(t);
  writeFileSync(join(out, "ops.config"), "ai.onnx;21;Add,MatMul\n");
  const settings = ["-DORTOLAN_MINIMAL=ON", `-DORTOLAN_OPS_CONFIG=${out}/ops.config`];
  const build = [process.execPath, "bindings/web/scripts/build.js", "--build=build/web-minimal", `--out=${out}`];
  execFileSync("tools/with-emscripten", [...build, ...settings], { cwd: ROOT });
  const [minimal, full] = [out, join(ROOT, "bindings/web/dist")].map((at) => statSync(join(at, "relaxed.wasm")).size);
  t.diagnostic(`${minimal} bytes`);
  assert.ok(minimal < full / 2);

  const { InferenceSession, Tensor } = await import(pathToFileURL(join(out, "ortolan.mjs")));
  const session = await InferenceSession.create(modelPath("affine"));
  assert.equal((await session.run({ x: new Tensor(new Float32Array(256).fill(1), [1, 256]) })).y.data[0], 3);
  await assert.rejects(InferenceSession.create(modelPath("loop")), /"Loop" \(left out by ORTOLAN_OPS_CONFIG\)/);
});
