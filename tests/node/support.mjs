import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const WIDTH = 256;

/** Loaded at first use, since some cases need a main thread that never loads it. */
export const ort = () => createRequire(import.meta.url)("ortolan");

export const python = (...args) =>
  execFileSync(process.env.PYTHON ?? "python3", args, { cwd: ROOT, encoding: "utf8", stdio: "pipe" });

/** Made once for each version of models.py, by whichever test file gets there first. */
function modelFolder() {
  const script = join(ROOT, "tests/node/models.py");
  const parent = join(ROOT, "build/node-models");
  const folder = join(parent, createHash("sha256").update(readFileSync(script)).digest("hex").slice(0, 16));
  if (existsSync(folder)) return folder;
  mkdirSync(parent, { recursive: true });
  const draft = mkdtempSync(join(parent, "draft-"));
  try {
    python(script, draft);
    renameSync(draft, folder);
  } catch (error) {
    rmSync(draft, { recursive: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}

export const MODELS = modelFolder();
export const modelPath = (name) => join(MODELS, `${name}.onnx`);
export const load = (name, options) => ort().InferenceSession.create(modelPath(name), options);

export const floats = (values, dims) => new (ort().Tensor)("float32", values, dims);
export const filled = (fill, rows = 256, width = WIDTH) =>
  floats(new Float32Array(rows * width).fill(fill), [rows, width]);

/** Feeds for the loop model, whose result is then 2 everywhere. By default it never ends. */
export const loopFeeds = (trips = 2 ** 50) => ({ x: filled(1), trips: new (ort().Tensor)("int64", [trips], []) });

export const assertAll = ({ y }, expected) => assert.deepEqual(new Set(y.data), new Set([expected]));

/** Checks a session of the affine model, and gives it back. */
export async function checkAffine(session, fill = 1, rows = 256, width = WIDTH) {
  assertAll(await session.run({ x: filled(fill, rows, width) }), 2 * fill + 1);
  return session;
}

export function assertClose(actual, expected, tolerance) {
  assert.equal(actual.length, expected.length);
  const gap = Math.max(...Array.from(actual, (value, i) => Math.abs(value - expected[i])));
  assert.ok(gap <= tolerance, `they differ by up to ${gap}`);
}

export function temporaryFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), "ortolan-"));
  t.after(() => rmSync(folder, { recursive: true }));
  return folder;
}
