"use strict";

// The owner's side of a session. Each session has an instance of the module and workers of its own, because that
// memory cannot shrink: ending them is the only way to give it back. A session also has the whole address space to
// itself, and one that fails takes no other with it.

const { newMark, setMark } = require("./stop.js");
const { startInThisThread, startWorker } = require("./workers.js");

/** @import { LoadMessage, LoadResult, Notice, Request, RunMessage } from "./protocol.js" */
/** @import { Link } from "./workers.js" */
/** @typedef {{result?: any, code?: number, message?: string}} Reply */

/** In the order of the core's ErrorCode. */
const CODES = [
  "FAIL",
  "INVALID_ARGUMENT",
  "NO_SUCH_FILE",
  "INVALID_PROTOBUF",
  "INVALID_GRAPH",
  "NOT_IMPLEMENTED",
  "OUT_OF_MEMORY",
  "STOPPED",
];

/** @type {(reply: Reply) => Error} */
const errorOf = ({ code = 0, message }) => Object.assign(new Error(message), { code: `ORTOLAN_${CODES[code]}` });

/** @type {<T>(promise: Promise<T>, signal?: AbortSignal) => Promise<T>} */
function unlessAborted(promise, signal) {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

class Instance {
  #workerUrl;
  /** The first one loads and runs, and the others are its threads. @type {Link[]} */
  #links = [];
  /** Those that wait for a reply, in order. @type {{settle: (reply: Reply) => void, abandoned?: boolean}[]} */
  #waiting = [];
  /** Why no more can be asked of it. @type {Reply | undefined} */
  #end;
  /** Settles once every run so far has ended or been abandoned. @type {Promise<unknown>} */
  #runs = Promise.resolve();
  /** @type {LoadResult["nodes"]} */
  nodes = [];

  /** @param {URL} workerUrl */
  constructor(workerUrl) {
    this.#workerUrl = workerUrl;
  }

  get inThisThread() {
    return this.#links[0]?.inThisThread === true;
  }

  /**
   * A service worker can start no worker, and a content security policy may forbid one.
   * @returns {Promise<string | undefined>} Why it will compute on the caller's thread, if so.
   */
  async start() {
    let started = false;
    /** @type {Reply} */
    const { message } = await new Promise((settle) => {
      try {
        this.#links = [
          startWorker(this.#workerUrl, (notice) => {
            if (started) return this.#receive(notice);
            started = true;
            settle(notice.kind === "crash" ? notice : {});
          }),
        ];
      } catch (error) {
        settle({ message: String(error) });
      }
    });
    if (message === undefined || this.#end) return undefined;
    this.#links[0]?.terminate();
    this.#links = [startInThisThread((notice) => this.#receive(notice))];
    return message;
  }

  /** @type {(message: LoadMessage, transfer: ArrayBuffer[]) => Promise<LoadResult>} */
  async load(message, transfer) {
    const reply = await this.#ask(message, transfer);
    if (CODES[reply.code ?? 0] === "NO_SUCH_FILE" && typeof message.model !== "string") {
      reply.message += "; give it in the option externalData";
    }
    if (!reply.result) throw errorOf(reply);
    this.nodes = reply.result.nodes;
    return reply.result;
  }

  /** @type {(message: RunMessage, transfer: ArrayBuffer[], signal?: AbortSignal) => Promise<any>} */
  async run(message, transfer, signal) {
    signal?.throwIfAborted();
    const stop = signal && !this.inThisThread ? newMark() : undefined;
    const asked = this.#ask({ ...message, stop }, transfer);
    const entry = this.#end ? undefined : this.#waiting.at(-1);
    const ran = unlessAborted(asked, signal);
    this.#runs = Promise.allSettled([this.#runs, ran]).then(() => {});
    try {
      const reply = await ran;
      if (!reply.result) throw errorOf(reply);
      return reply.result;
    } finally {
      if (stop) setMark(stop);
      if (entry) entry.abandoned = true;
      this.#keepAliveIfBusy();
    }
  }

  requireOpen() {
    if (this.#end) throw errorOf(this.#end);
  }

  /** Waits for the runs that have been started. */
  async release() {
    this.#end ??= { message: "the session has been released" };
    await this.#runs;
    // Deno ends a worker only once it is back in its event loop.
    if ("Deno" in globalThis && this.#links.length > 0) await this.#send({ kind: "close" }, []);
    await this.terminate(this.#end);
  }

  /** @param {Reply} reason */
  async terminate(reason) {
    this.#end ??= reason;
    for (const { settle } of this.#waiting.splice(0)) settle(reason);
    await Promise.all(this.#links.splice(0).map((link) => link.terminate()));
  }

  /** @type {(message: LoadMessage | RunMessage, transfer: ArrayBuffer[]) => Promise<Reply>} */
  #ask(message, transfer) {
    return this.#end ? Promise.resolve(this.#end) : this.#send(message, transfer);
  }

  /** @type {(message: Request, transfer: ArrayBuffer[]) => Promise<Reply>} */
  #send(message, transfer) {
    this.#links[0].post(message, transfer);
    this.#links[0].keepAlive(true);
    return new Promise((settle) => this.#waiting.push({ settle }));
  }

  #keepAliveIfBusy() {
    this.#links[0]?.keepAlive(this.#waiting.some(({ abandoned }) => !abandoned));
  }

  /** @param {Notice} notice */
  #receive(notice) {
    if (notice.kind === "reply") {
      this.#waiting.shift()?.settle(notice);
      this.#keepAliveIfBusy();
    } else if (notice.kind === "log") {
      console.warn(notice.text);
    } else if (notice.kind === "crash") {
      const code =
        /memory|alloc/i.test(notice.message) && !/out of bounds/.test(notice.message) ? "OUT_OF_MEMORY" : "FAIL";
      this.terminate({
        code: CODES.indexOf(code),
        message: `the session has ended after a failure: ${notice.message}`,
      });
    } else if ((notice.kind === "thread" || notice.kind === "sealed") && this.#links.length > 0) {
      const link = startWorker(this.#workerUrl, (own) => this.#receive(own));
      link.post(notice, notice.kind === "sealed" ? [notice.port] : []);
      link.keepAlive(false);
      this.#links.push(link);
    }
  }
}

exports.Instance = Instance;
exports.unlessAborted = unlessAborted;
