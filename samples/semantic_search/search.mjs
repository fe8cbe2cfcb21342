// Ranks the text files of a folder by how near their meaning is to a query.
// Usage: node search.mjs FOLDER QUERY (needs @huggingface/tokenizers). search.py prints the same.

import { existsSync, statSync } from "node:fs";
import { mkdir, readFile, readdir, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import * as ort from "ortolan";

const MODEL = "Xenova/all-MiniLM-L6-v2";
const MAX_TOKENS = 256; // The model reads no further into a file.

/** Fetches a file of the model from the Hub, once. @type {(name: string) => Promise<string>} */
async function download(name) {
  const file = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "ortolan-samples", MODEL, name);
  if (existsSync(file)) return file;
  const response = await fetch(`${process.env.HF_ENDPOINT ?? "https://huggingface.co"}/${MODEL}/resolve/main/${name}`);
  if (!response.ok) throw new Error(`cannot fetch ${response.url}: status ${response.status}`);
  await mkdir(dirname(file), { recursive: true });
  await writeFile(`${file}.${process.pid}`, new Uint8Array(await response.arrayBuffer()));
  await rename(`${file}.${process.pid}`, file);
  return file;
}

/** @type {(message: string) => never} */
function quit(message) {
  console.error(message);
  process.exit(1);
}

if (process.argv.length !== 4) quit("usage: node search.mjs FOLDER QUERY");
const [folder, query] = process.argv.slice(2);
const names = existsSync(folder) ? await readdir(folder, { recursive: true }) : [];
const files = names.filter((name) => /\.(txt|md)$/.test(name) && statSync(join(folder, name)).isFile()).sort();
if (files.length === 0) quit(`${folder} has no .txt or .md files`);

const session = await ort.InferenceSession.create(await download("onnx/model.onnx"));
const tokenizer = new Tokenizer(JSON.parse(await readFile(await download("tokenizer.json"), "utf8")), {});

/** The mean of the tokens' states, scaled to length 1. @type {(text: string) => Promise<Float64Array>} */
async function embed(text) {
  /** @type {number[]} */
  const ids = tokenizer.encode(text).ids;
  if (ids.length > MAX_TOKENS) ids.splice(MAX_TOKENS - 1, ids.length - MAX_TOKENS); // The closing token stays.
  const row = (/** @type {number[]} */ values) => new ort.Tensor("int64", values, [1, ids.length]);
  const feeds = { input_ids: row(ids), attention_mask: row(ids.map(() => 1)), token_type_ids: row(ids.map(() => 0)) };
  const { data, dims } = (await session.run(feeds)).last_hidden_state;
  const total = new Float64Array(dims[2]);
  for (let i = 0; i < data.length; i++) total[i % total.length] += Number(data[i]);
  const length = Math.hypot(...total);
  return total.map((value) => value / length);
}

const wanted = await embed(query);
const ranked = [];
for (const name of files) {
  const embedding = await embed(await readFile(join(folder, name), "utf8"));
  ranked.push({ name, score: embedding.reduce((sum, value, i) => sum + value * wanted[i], 0) });
}
ranked.sort((a, b) => b.score - a.score);
for (const { name, score } of ranked.slice(0, 5)) console.log(`${score.toFixed(4)}  ${name}`);
