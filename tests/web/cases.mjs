// What must hold wherever ortolan/web runs. Each case gets the module and the URL of the folder of models.

const same = (actual, expected) => {
  const [a, b] = [actual, expected].map((value) =>
    JSON.stringify(value, (_, v) => (typeof v === "bigint" ? `${v}n` : v)),
  );
  if (a !== b) throw new Error(`expected ${b}, got ${a}`);
};

async function fails(promise, pattern) {
  const text = await promise.then(
    () => "no error",
    (error) => `${error.code} ${error.name} ${error.message}`,
  );
  if (!pattern.test(text)) throw new Error(`expected ${pattern}, got ${text}`);
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const bytesAt = async (url) => new Uint8Array(await (await fetch(url)).arrayBuffer());
const filled = (ort, rows, width = 256) => new ort.Tensor(new Float32Array(rows * width).fill(1), [rows, width]);
const loopFeeds = (ort, trips) => ({ x: filled(ort, 256), trips: new ort.Tensor("int64", [trips], []) });

async function checkAffine(ort, model, options, width = 256) {
  const session = await ort.InferenceSession.create(model, options);
  const { y } = await session.run({ x: filled(ort, 200, width) });
  same([y.dims, [...new Set(y.data)]], [[200, width], [3]]);
  await session.release();
}

export const CASES = {
  async "a model is a URL, a buffer or a Blob"(ort, models) {
    const url = `${models}/affine.onnx`;
    const bytes = await bytesAt(url);
    for (const model of [url, new URL(url), bytes, bytes.buffer, new Blob([bytes])]) await checkAffine(ort, model);
  },

  async "external data is any of those too"(ort, models) {
    const [model, url] = [`${models}/external.onnx`, `${models}/weights.bin`];
    const bytes = await bytesAt(url);
    for (const data of [url, bytes, new Blob([bytes])]) {
      await checkAffine(ort, model, { externalData: [{ path: "./weights.bin", data }] });
    }
    await fails(ort.InferenceSession.create(model), /NO_SUCH_FILE.*"weights.bin" is missing.*externalData/);
  },

  async "a download reports its progress"(ort, models) {
    const [url, reports] = [`${models}/heavy.onnx`, []];
    await checkAffine(ort, url, { onProgress: (report) => reports.push(report) }, 1024);
    const { length } = await bytesAt(url);
    same([reports.length > 1, reports.at(-1)], [true, { url, loaded: length, total: length }]);
  },

  async "a load that fails says why"(ort, models) {
    const { create } = ort.InferenceSession;
    await fails(create(`${models}/absent.onnx`), /NO_SUCH_FILE.*absent.onnx: the server answered 404/);
    await fails(create(new URL("/", models)), /a web page/);
    await fails(create(new URL("/broken", models)), /cannot fetch/);
    await fails(create((await bytesAt(`${models}/affine.onnx`)).subarray(0, 5000)), /INVALID_PROTOBUF.*truncated/);
    await fails(create(new Uint8Array()), /INVALID_PROTOBUF/);
    await fails(create(`${models}/unknown.onnx`), /NOT_IMPLEMENTED[^]*Frobnicate/);
  },

  async "values of every kind come back"(ort, models) {
    const through = async (name, x) => {
      const session = await ort.InferenceSession.create(`${models}/${name}.onnx`);
      return (await session.run({ x }).finally(() => session.release())).y;
    };
    const words = ["", "\uFEFFgröße 🐦", "a\0b"];
    same((await through("same_string", new ort.Tensor(words))).data, words);
    same([...(await through("same_int64", new ort.Tensor("int64", [-(2n ** 63n)]))).data], [-(2n ** 63n)]);
    same(
      (await through("sequence", [filled(ort, 0), filled(ort, 2)])).map(({ size }) => size),
      [0, 512],
    );
    same(await through("optional", null), null);
    same(
      [...(await through("zip_strings", filled(ort, 1, 2)))[0]],
      [
        ["no", 1],
        ["yes", 1],
      ],
    );
    same([...(await through("count_strings", new Map([["b", 2]]))).data], [0, 2, 0]);
  },

  async "runs keep their order, their feeds and their errors, and release waits for them"(ort, models) {
    const session = await ort.InferenceSession.create(`${models}/gather.onnx`);
    const x = new ort.Tensor("int64", [0], [1]);
    const runs = [2n, 9n, 1n].map((index) => ((x.data[0] = index), session.run({ x })));
    const refused = fails(runs[1], /lookup.*9/);
    await session.release();
    await refused;
    same([(await runs[0]).y.data[0], (await runs[2]).y.data[0]], [2, 1]);
    await fails(session.run({ x }), /has been released/);
  },

  async "an endless run leaves this thread free, and a signal stops it"(ort, models) {
    const session = await ort.InferenceSession.create(`${models}/loop.onnx`);
    const controller = new AbortController();
    const endless = [1, 2].map(() =>
      fails(session.run(loopFeeds(ort, 2 ** 50), { signal: controller.signal }), /AbortError/),
    );
    await sleep(300);
    controller.abort();
    await Promise.all(endless);
    // Its own signal, which is never aborted, must not stop it.
    const { y } = await session.run(loopFeeds(ort, 300), { signal: new AbortController().signal });
    same([...new Set(y.data)], [2]);
    await session.release();
    await fails(ort.InferenceSession.create(`${models}/chain.onnx`, { signal: AbortSignal.timeout(30) }), /Timeout/);
  },

  async "running out of memory is an error, after which all goes on"(ort, models) {
    const session = await ort.InferenceSession.create(`${models}/zeros.onnx`);
    const zeros = (count) => session.run({ x: new ort.Tensor("int64", [count], [1]) });
    // As bytes in 32 bits, some of these would be 16.
    for (const count of [2 ** 29, 2 ** 30 + 4, 2 ** 32 + 4, 2 ** 50]) await fails(zeros(count), /OUT_OF_MEMORY/);
    same((await zeros(3)).y.dims, [3]);
    await session.release();
    await checkAffine(ort, `${models}/affine.onnx`);
  },

  async "any number of threads gives the same, with and without relaxed SIMD"(ort, models) {
    for (const simd of ["fixed", undefined]) {
      ort.env.wasm.simd = simd;
      for (const intraOpNumThreads of [1, 3])
        await checkAffine(ort, `${models}/heavy.onnx`, { intraOpNumThreads }, 1024);
    }
  },
};

/** Gives the messages of the cases that fail. */
export async function runCases(ort, models) {
  const failures = [];
  for (const [name, check] of Object.entries(CASES)) {
    await check(ort, models).catch((error) => failures.push(`${name}: ${error.message}`));
  }
  return failures;
}
