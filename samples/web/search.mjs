// Ranks sentences by how near their meaning is to a query, at each keystroke.

import { Tokenizer } from "@huggingface/tokenizers";
import * as ort from "ortolan/web";
import { attempt, element, fetchJson, find } from "./page.mjs";
import { SENTENCES } from "./sentences.mjs";

const MAX_TOKENS = 256; // The model reads no further.
const [query, progress, status, ranking] = ["#query", "progress", "#search .status", "#ranking"].map(find);

/** @type {ort.InferenceSession | undefined} */
let session;
/** @type {Tokenizer} */
let tokenizer;
/** @type {{row: HTMLElement, score: HTMLElement, embedding: Float64Array}[]} */
let entries = [];
let latest = new AbortController();

/** The mean of the tokens' states, scaled to length 1. @type {(text: string, signal?: AbortSignal) => Promise<Float64Array>} */
async function embed(text, signal) {
  /** @type {number[]} */
  const ids = tokenizer.encode(text).ids;
  if (ids.length > MAX_TOKENS) ids.splice(MAX_TOKENS - 1, ids.length - MAX_TOKENS); // The closing token stays.
  const row = (/** @type {number[]} */ values) => new ort.Tensor("int64", values, [1, ids.length]);
  const feeds = { input_ids: row(ids), attention_mask: row(ids.map(() => 1)), token_type_ids: row(ids.map(() => 0)) };
  const { data, dims } = (await /** @type {ort.InferenceSession} */ (session).run(feeds, { signal })).last_hidden_state;
  const total = new Float64Array(dims[2]);
  for (let i = 0; i < data.length; i++) total[i % total.length] += Number(data[i]);
  const length = Math.hypot(...total);
  return total.map((value) => value / length);
}

/** Puts rows in this order, and slides each from where it was. @param {HTMLElement[]} rows */
function arrange(rows) {
  const before = rows.map((row) => (row.offsetParent ? row.offsetTop : undefined));
  ranking.replaceChildren(...rows);
  if (matchMedia("(prefers-reduced-motion)").matches) return;
  rows.forEach((row, i) => {
    const top = before[i];
    row.animate(top === undefined ? { opacity: [0, 1] } : { translate: [`0 ${top - row.offsetTop}px`, "0 0"] }, 180);
  });
}

async function rank() {
  latest.abort(); // The run for the last keystroke is of no use now.
  const { signal } = (latest = new AbortController());
  const start = performance.now();
  const wanted =
    query.value.trim() &&
    (await embed(query.value, signal).catch((error) => (signal.aborted ? "" : Promise.reject(error))));
  if (signal.aborted) return;
  const time = (performance.now() - start).toFixed(1);
  status.textContent = wanted
    ? `Ranked ${entries.length} sentences in ${time} ms.`
    : "Ready. Type, or pick an example.";
  const ranked = entries.map(({ row, score, embedding }) => {
    const nearness = wanted ? embedding.reduce((sum, value, i) => sum + value * wanted[i], 0) : 0;
    score.textContent = wanted ? nearness.toFixed(2) : "";
    row.style.setProperty("--share", `${Math.max(0, 100 * nearness)}%`);
    return { row, nearness };
  });
  arrange(ranked.sort((a, b) => b.nearness - a.nearness).map(({ row }) => row));
}

/** @param {ort.Progress} download */
function showDownload({ loaded, total }) {
  const megabytes = (/** @type {number} */ bytes) => (bytes / 1e6).toFixed(1);
  if (total) progress.value = loaded / total;
  status.textContent = `Downloading the model: ${megabytes(loaded)}${total ? ` of ${megabytes(total)}` : ""} MB`;
}

async function load() {
  progress.hidden = false;
  status.textContent = "Downloading the model";
  try {
    tokenizer = new Tokenizer(await fetchJson("minilm/tokenizer.json"), {});
    session ??= await ort.InferenceSession.create("minilm/model.onnx", { onProgress: showDownload });
    status.textContent = "Reading the sentences";
    const read = [];
    for (const text of SENTENCES) {
      const score = Object.assign(element("span"), { className: "score" });
      read.push({ row: element("li", element("span", text), score), score, embedding: await embed(text) });
      progress.value = read.length / SENTENCES.length;
    }
    entries = read;
  } finally {
    progress.hidden = true;
  }
  await rank();
}

query.oninput = () => entries.length > 0 && attempt("#search", "The search failed", rank);
for (const example of find("#examples").children) {
  example.onclick = () => {
    query.value = example.textContent;
    query.oninput();
  };
}
attempt("#search", "The model did not load", load);
