"use strict";

// The side of a session that computes: an instance of the module, or one more thread of it. It runs in a worker.

const { Files } = require("./files.js");
const { Handles } = require("./handles.js");
const { Memory } = require("./memory.js");
const { isSet } = require("./stop.js");
const { systemImports } = require("./system.js");

/** @import { LoadMessage, Notice, Post, Request, RunMessage, StopMark, ThreadMessage } from "./protocol.js" */

const STOPPED = 7; // ErrorCode::kStopped

class Engine {
  #post;
  #files = new Files();
  #handles = new Handles();
  /** @type {Record<string, (...numbers: number[]) => number>} */
  #exports = {};
  #session = 0;
  /** @type {StopMark | undefined} */
  #stop;
  /** Only this thread can read the files, so the others start after the load. @type {ThreadMessage[] | undefined} */
  #waitingThreads;

  /** @param {Post<Notice>} post */
  constructor(post) {
    this.#post = post;
  }

  /** @param {Request} message */
  async receive(message) {
    try {
      if (message.kind === "run") this.#run(message);
      else if (message.kind === "load") await this.#load(message);
      else if (message.kind === "close") this.#close();
      else await this.#runThread(message);
    } catch (error) {
      this.#post({ kind: "crash", message: String(error) });
    }
  }

  /** @type {(module: WebAssembly.Module, memory: Memory, threads: number) => Promise<void>} */
  async #instantiate(module, memory, threads) {
    /** @type {(start: number, stackTop: number) => void} */
    const startThread = (start, stackTop) => {
      /** @type {ThreadMessage} */
      const message = { kind: "thread", module, memory: memory.raw, start, stackTop };
      if (this.#waitingThreads) this.#waitingThreads.push(message);
      else this.#post(message);
    };
    const instance = await WebAssembly.instantiate(module, {
      ...systemImports(memory),
      js: { ...this.#handles.imports(memory), startThread, shouldStop: () => this.#stop && isSet(this.#stop) },
      os: {
        ...this.#files.imports(memory),
        cores: () => threads,
        mostMemory: () => memory.mostBytes,
        // By way of a copy, since shared memory cannot be filled directly.
        /** @type {(address: number, length: number) => void} */
        random: (address, length) => memory.bytes(address, length).set(crypto.getRandomValues(new Uint8Array(length))),
        /** @type {(address: number, length: number) => void} */
        log: (address, length) => this.#post({ kind: "log", text: memory.text(address, length).trimEnd() }),
      },
    });
    this.#exports = /** @type {any} */ (instance.exports);
  }

  /** @param {LoadMessage} message */
  async #load(message) {
    const { module, threads, settings } = message;
    await this.#instantiate(module, Memory.create(threads > 1), threads);
    this.#exports.__wasm_call_ctors();
    this.#waitingThreads = [];
    const [reply] = this.#handles.call({ ...settings, threads, path: this.#files.mount(message) }, this.#exports.load);
    this.#files.close();
    this.#session = reply.result?.address;
    if (reply.result) for (const thread of this.#waitingThreads) this.#post(thread);
    this.#waitingThreads = undefined;
    this.#post({ kind: "reply", ...reply });
  }

  /** @param {RunMessage} message */
  #run(message) {
    this.#stop = message.stop;
    if (this.#stop && isSet(this.#stop)) return this.#post({ kind: "reply", code: STOPPED });
    const run = (/** @type {number} */ request) => this.#exports.run(request, this.#session, this.#stop ? 1 : 0);
    const [reply, buffers] = this.#handles.call(message, run);
    this.#post({ kind: "reply", ...reply }, buffers);
  }

  #close() {
    this.#exports.close(this.#session);
    this.#session = 0;
    this.#post({ kind: "reply" });
  }

  /** @param {ThreadMessage} message */
  async #runThread({ module, memory, start, stackTop }) {
    await this.#instantiate(module, new Memory(memory), 1);
    this.#exports._emscripten_stack_restore(stackTop);
    this.#exports.runThread(start);
  }
}

exports.Engine = Engine;
