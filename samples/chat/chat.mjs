// Chats with a small language model, a line at a time: node chat.mjs FOLDER, where export.py has filled the folder.
// It needs @huggingface/tokenizers.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Tokenizer } from "@huggingface/tokenizers";
import * as ort from "ortolan";

const SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";
const LONGEST_ANSWER = 200;

const folder = process.argv[2];
const session = await ort.InferenceSession.create(join(folder, "model.onnx"));
const tokenizer = new Tokenizer(JSON.parse(await readFile(join(folder, "tokenizer.json"), "utf8")), {});
const [END] = tokenizer.encode("<|im_end|>").ids;

/** @type {Record<string, ort.Tensor>} */
const cache = {};
for (const port of session.inputMetadata.slice(3)) {
  const dims = port.isTensor ? port.shape.map((size) => (typeof size === "number" ? size : 0)) : [];
  cache[port.name] = new ort.Tensor("float32", [], dims);
}

/** @type {(tokens: number[]) => Promise<number>} */
async function nextToken(tokens) {
  const positions = [...Array(Object.values(cache)[0].dims[2] + tokens.length).keys()];
  const row = (/** @type {number[]} */ values) => new ort.Tensor("int64", values, [1, values.length]);
  const outputs = await session.run({
    input_ids: row(tokens),
    attention_mask: row(positions.map(() => 1)),
    position_ids: row(positions.slice(-tokens.length)),
    ...cache,
  });
  for (const name in cache) cache[name] = outputs[name.replace("past", "present")];
  const scores = /** @type {Float32Array} */ (outputs.logits.data);
  return scores.reduce((best, score, token) => (score > scores[best] ? token : best), 0);
}

let earlier = `<|im_start|>system\n${SYSTEM}`;
for await (const line of createInterface({ input: process.stdin })) {
  const turn = `${earlier}<|im_end|>\n<|im_start|>user\n${line.trim()}<|im_end|>\n<|im_start|>assistant\n`;
  earlier = "";
  let token = await nextToken(tokenizer.encode(turn).ids);
  for (let count = 0, unprinted = []; count < LONGEST_ANSWER && token !== END; count++) {
    unprinted.push(token);
    const text = tokenizer.decode(unprinted, { skip_special_tokens: true, clean_up_tokenization_spaces: false });
    // A character may take several tokens.
    if (!text.endsWith("\uFFFD")) {
      process.stdout.write(text);
      unprinted = [];
    }
    token = await nextToken([token]);
  }
  console.log();
}
