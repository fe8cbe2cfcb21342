// Serves the classifier that train.py exported. Usage: node serve.mjs MODEL.onnx [PORT], and then:
//   curl -d '{"rows": [[5.1, 3.5, 1.4, 0.2]]}' http://127.0.0.1:8080/predict

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import * as ort from "ortolan";

const FEATURES = 4;
const MAX_BODY_BYTES = 1 << 20;

const [model, port = "8080"] = process.argv.slice(2);
const session = await ort.InferenceSession.create(model);

/** @type {(row: unknown) => boolean} */
const isFlower = (row) => Array.isArray(row) && row.length === FEATURES && row.every(Number.isFinite);

/** @type {(request: import("node:http").IncomingMessage) => Promise<[status: number, body: object]>} */
async function answer(request) {
  if (request.method !== "POST" || request.url !== "/predict") return [404, { error: "use POST /predict" }];
  if (!(Number(request.headers["content-length"]) <= MAX_BODY_BYTES)) {
    return [413, { error: `Content-Length must be given, and at most ${MAX_BODY_BYTES}` }];
  }
  const rows = /** @type {any} */ (await json(request).catch(() => null))?.rows;
  if (!Array.isArray(rows) || !rows.every(isFlower)) {
    return [400, { error: `send JSON whose "rows" are lists of ${FEATURES} numbers` }];
  }

  /** @type {{output_label: ort.TypedTensor<"string">, output_probability: Map<string, number>[]}} */
  const outputs = await session.run({ X: new ort.Tensor("float32", rows.flat(), [rows.length, FEATURES]) });
  const answers = outputs.output_probability.map((probabilities, i) => ({
    label: outputs.output_label.data[i],
    probabilities: Object.fromEntries(probabilities),
  }));
  return [200, { answers }];
}

const server = createServer(async (request, response) => {
  const [status, body] = await answer(request).catch((error) => /** @type {const} */ ([500, { error: error.message }]));
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
});
server.listen(Number(port), "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}/predict`);
});
