// Takes the place of bindings/node/lib/runtime.js in the bundle, whose files lie side by side in dist/.

import { env } from "onnxruntime-common";
import { createRuntime } from "./runtime.js";

/**
 * Bundlers copy a file that is named in just this form.
 * @type {Record<string, () => URL>}
 */
const FILES = {
  "worker.js": () => new URL("./worker.js", import.meta.url),
  "simd.wasm": () => new URL("./simd.wasm", import.meta.url),
  "relaxed.wasm": () => new URL("./relaxed.wasm", import.meta.url),
};

/** @type {(name: string) => URL} */
function fileAt(name) {
  const folder = Reflect.get(env.wasm, "ortolanPath");
  if (!folder) return FILES[name]();
  const base = globalThis.document?.baseURI ?? globalThis.location?.href ?? import.meta.url;
  return new URL(String(folder).replace(/\/?$/, `/${name}`), base);
}

export const runtime = createRuntime(fileAt);
