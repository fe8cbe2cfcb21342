import assert from "node:assert/strict";
import { test } from "node:test";
import { InferenceSession, Tensor } from "ortolan";
import { floats, python } from "./support.mjs";

test("MiniLM gives the same embeddings as in Python, bit for bit", async () => {
  const { path, feeds, dims, states } = JSON.parse(python("tests/node/minilm.py"));
  const toTensor = ([name, rows]) => [name, new Tensor("int64", rows.flat(), [rows.length, rows[0].length])];
  const session = await InferenceSession.create(path);
  const outputs = await session.run(Object.fromEntries(Object.entries(feeds).map(toTensor)));
  assert.equal(dims.at(-1), 384);
  assert.deepEqual(outputs, { last_hidden_state: floats(states, dims) });
});
