import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { ROOT, assertClose, python, temporaryFolder } from "./support.mjs";

test("semantic search ranks a folder alike in both languages", (t) => {
  const folder = temporaryFolder(t);
  mkdirSync(join(folder, "kitchen"));
  const texts = {
    "kitchen/loaf.md": "Knead the dough, let it rise, and bake it in a hot oven.",
    "hedge.txt": "\uFEFFA small bird sings in the hedge behind the café.\r\n",
    "taxes.txt": "The tax return is due in April. ".repeat(200),
    "empty.txt": "",
    "ignored.bin": "How to make bread",
  };
  for (const [name, text] of Object.entries(texts)) writeFileSync(join(folder, name), text);

  const [script, args] = [join(ROOT, "samples/semantic_search/search"), [folder, "how to make bread"]];
  const parse = (output) => Array.from(output.matchAll(/^(\S+) {2}(.*)$/gm), ([, score, name]) => ({ score, name }));
  const inPython = parse(python(`${script}.py`, ...args));
  const inNode = parse(execFileSync(process.execPath, [`${script}.mjs`, ...args], { encoding: "utf8" }));

  assert.deepEqual([inNode.length, inNode[0].name], [4, "kitchen/loaf.md"]);
  assert.deepEqual(
    inNode.map(({ name }) => name),
    inPython.map(({ name }) => name),
  );
  assertClose(
    inNode.map(({ score }) => score),
    inPython.map(({ score }) => score),
    2e-4,
  );
});

test("a scikit-learn model served from Node answers as it does in Python", async (t) => {
  const [sample, model] = [join(ROOT, "samples/sklearn_server"), join(temporaryFolder(t), "iris.onnx")];
  const { rows, answers } = JSON.parse(python(join(sample, "train.py"), model));
  assert.deepEqual([answers[0].label, answers[2].label], ["setosa", "virginica"]);

  const server = spawn(process.execPath, [join(sample, "serve.mjs"), model, "0"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  t.after(() => server.kill());
  const [url] = await once(createInterface(server.stdout), "line");
  const post = (body) => fetch(url, { method: "POST", body });

  for (const body of ["", "null", "{", '{"rows": [[1, 2]]}', '{"rows": [[1, 2, 3, "4"]]}']) {
    assert.equal((await post(body)).status, 400, body);
  }
  assert.equal((await post(" ".repeat(2 ** 20 + 1))).status, 413);
  assert.equal((await fetch(url)).status, 404);
  assert.deepEqual(await (await post('{"rows": []}')).json(), { answers: [] });
  assert.deepEqual(await (await post(JSON.stringify({ rows }))).json(), { answers });
});
