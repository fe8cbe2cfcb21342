// Reads handwritten digits: node classify.mjs FOLDER, where make_model.py has filled the folder.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import * as ort from "ortolan";

const folder = process.argv[2];
/** @type {number[][]} */
const images = JSON.parse(await readFile(join(folder, "images.json"), "utf8"));
const session = await ort.InferenceSession.create(join(folder, "digits.onnx"));
const { label, probabilities } = await session.run({
  pixels: new ort.Tensor("float32", images.flat(), [images.length, 64]),
});
for (const row of images.keys()) {
  const digit = Number(label.data[row]);
  console.log(`digit ${digit}, probability ${Number(probabilities.data[row * 10 + digit]).toFixed(6)}`);
}
