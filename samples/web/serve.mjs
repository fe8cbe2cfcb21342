// Serves the page: node serve.mjs [FOLDER [PORT]], where ../digits/make_model.py has filled the folder.
// `make demo-web` does both. Any static server would do, but this one sends the two headers that allow threads.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, resolve } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";

const [digits = "build/digits", port = "8080"] = process.argv.slice(2);
const HUB = `${process.env.HF_ENDPOINT ?? "https://huggingface.co"}/Xenova/all-MiniLM-L6-v2/resolve/main`;

/** @type {(module: string) => string} */
const folderOf = (module) => fileURLToPath(new URL(".", import.meta.resolve(module)));

const FOLDERS = new Map([
  ["", folderOf("./serve.mjs")],
  ["ortolan", folderOf("ortolan/web")],
  ["tokenizers", folderOf("@huggingface/tokenizers")],
  ["digits", digits],
]);
const MODEL_FILES = new Map([
  ["model.onnx", `${HUB}/onnx/model_quantized.onnx`],
  ["tokenizer.json", `${HUB}/tokenizer.json`],
]);
/** @type {Record<string, string>} */
const TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".mjs": "text/javascript" };

/** @type {(url: string, response: import("node:http").ServerResponse) => Promise<void>} */
async function relay(url, response) {
  const { ok, headers, body } = await fetch(url).catch(() => Response.error());
  if (!ok || !body) return void response.writeHead(502).end();
  const length = headers.has("content-encoding") ? null : headers.get("content-length");
  response.writeHead(200, { "Cache-Control": "max-age=31536000", ...(length && { "Content-Length": length }) });
  await pipeline(Readable.fromWeb(/** @type {any} */ (body)), response);
}

const server = createServer(async (request, response) => {
  response.setHeader("Cross-Origin-Opener-Policy", "same-origin");
  response.setHeader("Cross-Origin-Embedder-Policy", "require-corp");
  const [match, route = "", name = "index.html"] =
    /^\/(?:(\w+)\/)?(\w[\w.-]*)?(?:\?.*)?$/.exec(request.url ?? "") ?? [];
  const [folder, remote] = [FOLDERS.get(route), route === "minilm" && MODEL_FILES.get(name)];
  try {
    if (remote) return await relay(remote, response);
    if (!match || !folder) return void response.writeHead(404).end();
    const bytes = await readFile(resolve(folder, name));
    response.writeHead(200, { "Content-Type": TYPES[extname(name)] ?? "application/octet-stream" }).end(bytes);
  } catch {
    if (response.headersSent) response.destroy();
    else response.writeHead(404).end();
  }
});
server.on("error", (error) => {
  console.error(`cannot serve on port ${port}: ${error.message}`);
  process.exit(1);
});
server.listen(Number(port), "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}/`);
});
