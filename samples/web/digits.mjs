// ../digits/classify.mjs, in a page.

import * as ort from "ortolan/web";
import { attempt, element, fetchJson, find } from "./page.mjs";

/** @type {(pixels: number[]) => HTMLCanvasElement} */
function draw(pixels) {
  const canvas = Object.assign(document.createElement("canvas"), { width: 8, height: 8 });
  const ink = Uint8ClampedArray.from(pixels.flatMap((level) => [0, 0, 0, 16 * level]));
  canvas.getContext("2d")?.putImageData(new ImageData(ink, 8), 0, 0);
  return canvas;
}

attempt("#digits", "The digits did not load (samples/digits/make_model.py makes them)", async () => {
  /** @type {number[][]} */
  const images = await fetchJson("digits/images.json");
  const session = await ort.InferenceSession.create("digits/digits.onnx");
  const pixels = new ort.Tensor("float32", images.flat(), [images.length, 64]);
  const start = performance.now();
  const { label, probabilities } = await session.run({ pixels });
  find("#digits .status").textContent = `Read ${images.length} digits in ${(performance.now() - start).toFixed(1)} ms.`;
  await session.release();
  const figures = images.map((image, row) => {
    const digit = Number(label.data[row]);
    const probability = Number(probabilities.data[row * 10 + digit]).toFixed(6);
    return element(
      "figure",
      draw(image),
      element("figcaption", element("b", `${digit}`), element("small", probability)),
    );
  });
  find("#images").replaceChildren(...figures);
});
