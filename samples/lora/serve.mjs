// Serves the classifier that finetune.py exported. Usage: node serve.mjs FOLDER [PORT] (needs @huggingface/tokenizers).
//   curl -d '{"text": "Where is my package?"}' http://127.0.0.1:8080/classify

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { Tokenizer } from "@huggingface/tokenizers";
import * as ort from "ortolan";

const MAX_TOKENS = 512; // The model has no more positions.
const MAX_BODY_BYTES = 1 << 16;

const [folder, port = "8080"] = process.argv.slice(2);
const read = async (/** @type {string} */ name) => JSON.parse(await readFile(join(folder, name), "utf8"));
const tokenizer = new Tokenizer(await read("tokenizer.json"), {});
/** @type {string[]} */
const labels = await read("labels.json");
const session = await ort.InferenceSession.create(join(folder, "model.onnx"));

/** @type {(text: string) => Promise<{label: string, probabilities: Record<string, number>}>} */
async function classify(text) {
  /** @type {number[]} */
  const ids = tokenizer.encode(text).ids;
  if (ids.length > MAX_TOKENS) ids.splice(MAX_TOKENS - 1, ids.length - MAX_TOKENS); // The closing token stays.
  const row = (/** @type {number[]} */ values) => new ort.Tensor("int64", values, [1, ids.length]);
  const { output } = await session.run({ input_ids: row(ids), attention_mask: row(ids.map(() => 1)) });
  const found = labels.map((_, i) => Number(output.data[i]));
  return {
    label: labels[found.indexOf(Math.max(...found))],
    probabilities: Object.fromEntries(labels.map((label, i) => [label, found[i]])),
  };
}

/** @type {(request: import("node:http").IncomingMessage) => Promise<[status: number, body: object]>} */
async function answer(request) {
  if (request.method !== "POST" || request.url !== "/classify") return [404, { error: "use POST /classify" }];
  if (!(Number(request.headers["content-length"]) <= MAX_BODY_BYTES)) {
    return [413, { error: `Content-Length must be given, and at most ${MAX_BODY_BYTES}` }];
  }
  const text = /** @type {any} */ (await json(request).catch(() => null))?.text;
  return typeof text === "string" ? [200, await classify(text)] : [400, { error: 'send JSON with a "text"' }];
}

const server = createServer(async (request, response) => {
  const [status, body] = await answer(request).catch((error) => /** @type {const} */ ([500, { error: error.message }]));
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
});
server.listen(Number(port), "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}/classify`);
});
