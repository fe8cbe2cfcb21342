import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { ROOT, assertClose, python, temporaryFolder } from "../node/support.mjs";
import { openPage } from "./support.mjs";

async function openSample(t, folder, env = {}) {
  const server = spawn(process.execPath, [join(ROOT, "samples/web/serve.mjs"), folder, "0"], {
    stdio: ["ignore", "pipe", "inherit"],
    env: { ...process.env, ...env },
  });
  t.after(() => server.kill());
  return openPage(t, (await once(createInterface(server.stdout), "line"))[0]);
}

const texts = (page, selector) => page.$$eval(selector, (found) => found.map((each) => each.textContent));

test("the page ranks sentences as one types, fits a phone, and reads digits as Python does", async (t) => {
  const folder = temporaryFolder(t);
  python("samples/digits/make_model.py", folder);
  const page = await openSample(t, folder);
  await page.setViewport({ width: 360, height: 740 });
  await page.waitForSelector("#ranking li");
  await page.type("#query", "how to make bread");
  await page.waitForFunction(() => document.querySelector("#ranking li").textContent.startsWith("Knead the dough"));
  assert.match((await texts(page, "#search .status"))[0], /^Ranked \d+ sentences in [\d.]+ ms/);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);

  await page.waitForSelector("figure");
  const lines = [...python("samples/digits/classify.py", folder).matchAll(/digit (\d), probability (\S+)/g)];
  assert.deepEqual(
    await texts(page, "figure b"),
    lines.map((line) => line[1]),
  );
  assertClose(
    await texts(page, "figure small"),
    lines.map((line) => line[2]),
    2e-6,
  );
});

test("the page says what it could not load", async (t) => {
  const page = await openSample(t, temporaryFolder(t), { HF_ENDPOINT: "nowhere:" });
  for (const section of ["#search", "#digits"]) await page.waitForSelector(`${section} .error`, { visible: true });
  const [search, digits] = await texts(page, ".error span");
  assert.match(search, /The model did not load.*502/);
  assert.match(digits, /make_model.py.*404/);
});
