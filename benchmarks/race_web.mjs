// The page of race_web.py. It posts each engine's milliseconds by round, and how far their first outputs differ.

const ROUNDS = 5;
const TURN_MS = 300;
// Long enough for the last engine's threads to stop spinning.
const PAUSE_MS = 100;

/** @type {any} */
const job = await (await fetch("job.json")).json();

/** @param {string} script */
async function start(script) {
  const ort = await import(script);
  ort.env.wasm.numThreads = job.threads;
  const externalData = job.hasData ? [{ path: "model.onnx.data", data: `${job.model}.data` }] : [];
  const session = await ort.InferenceSession.create(job.model, { externalData });
  /** @type {(plain: any) => unknown} */
  function tensor([type, text, dims]) {
    const { buffer } = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    return new ort.Tensor(type, new new ort.Tensor(type, []).data.constructor(buffer), dims);
  }
  const feeds = job.feeds.map((/** @type {object} */ each) =>
    Object.fromEntries(Object.entries(each).map(([name, plain]) => [name, tensor(plain)])),
  );
  const output = Array.from((await session.run(feeds[0]))[session.outputNames[0]].data, Number);
  async function turn() {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    const begin = performance.now();
    let calls = 0;
    for (; performance.now() - begin < TURN_MS; calls += feeds.length)
      for (const each of feeds) await session.run(each);
    return (performance.now() - begin) / calls;
  }
  await turn(); // V8 optimises in the background.
  return { output, turn, times: /** @type {number[]} */ ([]) };
}

async function race() {
  const engines = [await start("/onnxruntime/ort.wasm.min.mjs"), await start("/ortolan/ortolan.mjs")];
  for (let round = 0; round < ROUNDS; round++) for (const engine of engines) engine.times.push(await engine.turn());
  const [theirs, ours] = engines.map(({ output }) => output);
  const norm = (/** @type {number[]} */ values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  return { times: engines.map(({ times }) => times), error: norm(theirs.map((x, i) => x - ours[i])) / norm(theirs) };
}

const result = await race().catch((error) => ({ failure: String(error) }));
await fetch("result", { method: "POST", body: JSON.stringify(result) });
