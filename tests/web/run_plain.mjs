// Runs models for test_web_conformance.py: node run_plain.mjs VARIANT, with a line of JSON in and out for each.
// It calls the engine itself, whose values can have the types that a Tensor cannot hold.

import { createInterface } from "node:readline";
import { Engine } from "../../bindings/web/lib/engine.js";
import { compileModule } from "../../bindings/web/lib/modules.js";

const module = await compileModule(new URL(`../../bindings/web/dist/${process.argv[2]}.wasm`, import.meta.url), false);
const settings = { optimization: 99, config: [], sizes: [] };

const revive = (_, value) =>
  value?.base64 === undefined ? value : new Uint8Array(Buffer.from(value.base64, "base64"));
const replace = (_, value) =>
  value instanceof ArrayBuffer ? { base64: Buffer.from(value).toString("base64") } : value;

for await (const line of createInterface(process.stdin)) {
  const { model, inputs } = JSON.parse(line, revive);
  let reply;
  const engine = new Engine((notice) => (reply = notice));
  await engine.receive({ kind: "load", module, threads: 1, settings, model, name: "model.onnx", externalData: [] });
  if (reply.result) {
    const ordered = reply.result.inputs.map((port) => (port.hasInitial ? null : inputs.shift()));
    await engine.receive({ kind: "run", inputs: ordered, fetches: [] });
  }
  console.log(JSON.stringify(reply, replace));
}
