"use strict";

// The Runtime of bindings/node/lib/native.d.ts, on WebAssembly.

const { env } = require("onnxruntime-common");
const { mustBe, unsupported } = require("../../node/lib/errors.js");
const { isBlob } = require("../../node/lib/kinds.js");
const { download } = require("./download.js");
const { Instance, unlessAborted } = require("./instance.js");
const { compileModule, fetchModule, variant } = require("./modules.js");
const { builtin, canShareMemory, isServer } = require("./platform.js");

/** @import { LoadRequest, Loaded, Plain, Runtime, Session, Source } from "../../node/lib/native.js" */

const CPU = "CPUExecutionProvider";
const MOST_THREADS = 64;

const warned = new Set();

/** @type {(text: string) => void} */
function warnOnce(text) {
  if (!warned.has(text)) console.warn(`[ortolan warning] ${text}`);
  warned.add(text);
}

/** @type {(source: Source) => boolean} */
const isRemote = (source) => typeof source === "string" && (!isServer || /^(https?|blob|data):/.test(source));

/** @type {Runtime["toPath"]} */
function toPath(value, subject) {
  const place = value instanceof URL ? value.href : value;
  if (typeof place !== "string" || place === "" || place.includes("\0"))
    throw mustBe(subject, "a URL or a path", value);
  if (!isServer) return new URL(place, globalThis.document?.baseURI ?? self.location.href).href;
  if (place.startsWith("file:")) return builtin("node:url").fileURLToPath(place);
  return isRemote(place) ? place : builtin("node:path").resolve(place);
}

/** Browsers count hardware threads and slow cores, which add little. @type {(asked: number) => number} */
function threadsFor(asked) {
  const set = env.wasm.numThreads ?? 0;
  if (!Number.isInteger(set) || set < 0) throw mustBe("env.wasm.numThreads", "a whole number from 0 up", set);
  if (!canShareMemory) return 1;
  const cores = isServer ? builtin("node:os").availableParallelism() : navigator.hardwareConcurrency || 1;
  return Math.min(MOST_THREADS, asked || set || Math.min(8, Math.max(Math.min(cores, 2), cores >> 1)));
}

/** @type {(request: LoadRequest) => void} */
function checkRequest({ providers, operatorLibraries, optimizedModelPath, profilePrefix }) {
  if (operatorLibraries.length > 0) throw unsupported("the WebAssembly build cannot load customOpsLibraries");
  if (optimizedModelPath) throw unsupported("the WebAssembly build cannot write to optimizedModelFilePath");
  if (profilePrefix !== undefined) startProfiling();
  const lacking = providers.map(([name]) => name).filter((name) => name !== CPU && name !== "wasm");
  if (lacking.length > 0) warnOnce(`this build has no provider ${lacking.join(" or ")}, so the model runs on the CPU`);
}

const startProfiling = () => warnOnce("the WebAssembly build has no profiler");

function refuseLibrary() {
  throw unsupported("the WebAssembly build cannot load the library of a provider");
}

/**
 * A copy that can be transferred. Posting a view would copy all of the buffer that it is a part of.
 * @type {(plain: Plain<Uint8Array>, transfer: ArrayBuffer[]) => any}
 */
function detach(plain, transfer) {
  if (plain === null) return null;
  if (Array.isArray(plain)) return plain.map((item) => detach(item, transfer));
  if ("values" in plain) return { keys: detach(plain.keys, transfer), values: detach(plain.values, transfer) };
  const { type, dims, data } = /** @type {Extract<Plain<Uint8Array>, {type: string}>} */ (plain);
  const copy = Array.isArray(data) ? Array.from(data) : new Uint8Array(data);
  if (!Array.isArray(copy)) transfer.push(copy.buffer);
  return { type, dims: Array.from(dims), data: copy };
}

/** @type {(source: Source) => string} */
const nameOf = (source) =>
  (isRemote(source) ? /\/([\w.-]+\.\w+)(?:[?#]|$)/.exec(String(source).slice(0, 2000))?.[1] : undefined) ?? "the model";

/** A session that is dropped without release() still ends its workers. @type {FinalizationRegistry<Instance>} */
const dropped = new FinalizationRegistry((instance) => instance.release());

/** @type {(session: Session) => Instance} */
const instanceOf = (session) => Reflect.get(session, "instance");

/**
 * @param {(name: string) => URL} fileAt Where a file of bindings/web/dist is.
 * @param {LoadRequest} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<Loaded>}
 */
async function load(fileAt, request, signal) {
  signal?.throwIfAborted();
  checkRequest(request);
  const wantedThreads = threadsFor(request.threads);
  const moduleUrl = fileAt(variant(env.wasm.simd !== false && env.wasm.simd !== "fixed"));
  const given = [request.model, ...request.externalData.map(([, data]) => data)];
  const copies = given.map((source) => (source instanceof Uint8Array ? new Uint8Array(source) : source));
  const instance = new Instance(fileAt("worker.js"));
  const downloads = new AbortController();

  async function prepare() {
    const [whyNoWorker, , ...fetched] = await Promise.all([
      instance.start(),
      fetchModule(moduleUrl),
      ...copies.map((source) =>
        isRemote(source) ? download(String(source), downloads.signal, request.onProgress) : source,
      ),
    ]);
    if (whyNoWorker && (isServer || globalThis.document)) {
      warnOnce(`models run on the main thread, which they hold up: ${whyNoWorker}`);
    }
    // Only a browser's worker can read a Blob without waiting.
    const readsBlobs = !isServer && !instance.inThisThread;
    /** @type {Source[]} */
    const sources = [];
    for (const each of fetched)
      sources.push(isBlob(each) && !readsBlobs ? new Uint8Array(await each.arrayBuffer()) : each);
    const threads = instance.inThisThread ? 1 : wantedThreads;
    const { optimization, config, sizes, logSeverity } = request;
    return await instance.load(
      {
        kind: "load",
        module: await compileModule(moduleUrl, threads > 1),
        threads,
        settings: { optimization, config, sizes, logSeverity },
        model: sources[0],
        name: nameOf(request.model),
        externalData: request.externalData.map(([location], i) => [location, sources[i + 1]]),
      },
      sources.flatMap((source) => (source instanceof Uint8Array ? [/** @type {ArrayBuffer} */ (source.buffer)] : [])),
    );
  }

  try {
    const { inputs, outputs } = await unlessAborted(prepare(), signal);
    const session = /** @type {any} */ ({ instance });
    dropped.register(session, instance);
    return { session, inputs, outputs, providers: [CPU] };
  } catch (error) {
    downloads.abort();
    await instance.terminate({ message: "the load has failed" });
    throw error;
  }
}

/** @type {(fileAt: (name: string) => URL) => Runtime} */
const createRuntime = (fileAt) => ({
  toPath,
  load: (request, signal) => load(fileAt, request, signal),
  run(session, given, fetches, signal) {
    /** @type {ArrayBuffer[]} */
    const transfer = [];
    const inputs = given.map((input) => detach(input, transfer));
    return instanceOf(session).run({ kind: "run", inputs, fetches }, transfer, signal);
  },
  release: (session) => instanceOf(session).release(),
  assignments(session) {
    instanceOf(session).requireOpen();
    return instanceOf(session).nodes.map((row) => ({ ...row, provider: CPU, region: null, declined: {} }));
  },
  startProfiling,
  endProfiling: () => "",
  providers: () => [CPU],
  registeredProviders: () => [],
  registerLibrary: refuseLibrary,
  unregisterLibrary: refuseLibrary,
});

module.exports = { createRuntime };
