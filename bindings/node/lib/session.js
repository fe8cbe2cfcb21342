"use strict";

const { listNames, mistake, mustBe } = require("./errors.js");
const { SessionHandler } = require("./handler.js");
const { isAnyArrayBuffer, isRecord } = require("./kinds.js");
const { partOf } = require("./sources.js");
const { isTensor } = require("./tensors.js");

/** @import { Tensor } from "./index.js" */

const RUN_OPTIONS = [
  "activeLoraAdapters",
  "extra",
  "logSeverityLevel",
  "logVerbosityLevel",
  "signal",
  "tag",
  "terminate",
];

/**
 * Tells fetches from options, either of which may follow the feeds.
 * @type {(argument: unknown, outputNames: readonly string[]) => boolean}
 */
function areFetches(argument, outputNames) {
  if (!isRecord(argument) || isTensor(argument)) return argument !== undefined;
  return Object.entries(argument).some(([key, value]) => {
    if (RUN_OPTIONS.includes(key)) return outputNames.includes(key) && (value === null || isTensor(value));
    return outputNames.includes(key) || value === null || isTensor(value);
  });
}

/** @type {(fetches: unknown, outputNames: readonly string[]) => Record<string, Tensor | null> | undefined} */
function readFetches(fetches, outputNames) {
  if (fetches === undefined) return undefined;
  if (!Array.isArray(fetches) && (!isRecord(fetches) || isTensor(fetches))) {
    throw mustBe("the fetches", "an array of names, or an object with names as its keys", fetches);
  }
  if (Array.isArray(fetches) && fetches.length === 0) throw mistake("the fetches must name at least one output");
  const entries = Array.isArray(fetches) ? Array.from(fetches, (name) => [name, null]) : Object.entries(fetches);
  for (const [name, target] of entries) {
    if (typeof name !== "string") throw mustBe("each of the fetches", "a name", name);
    if (!outputNames.includes(name)) {
      throw mistake(`the model has no output ${listNames([name])}; it has ${listNames(outputNames)}`, RangeError);
    }
    if (target !== null && !isTensor(target))
      throw mustBe(`the fetch ${listNames([name])}`, "a Tensor or null", target);
  }
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** Sorts out the overloads of onnxruntime's API, which index.d.ts declares, and leaves the work to a handler. */
class InferenceSession {
  /**
   * @param {unknown} model
   * @param {...unknown} rest The options, after a byte offset and length if the model is an ArrayBuffer.
   * @returns {Promise<InferenceSession>}
   */
  static async create(model, ...rest) {
    const [offset, length, options] = rest;
    if (isAnyArrayBuffer(model) && typeof offset === "number") {
      return InferenceSession.create(partOf(model, offset, length), options);
    }
    return new InferenceSession(await SessionHandler.create(model, rest[0]));
  }

  /** @param {SessionHandler} handler */
  constructor(handler) {
    if (!(handler instanceof SessionHandler))
      throw mistake("a session is made with `await InferenceSession.create(model)`");
    /** @private */
    this.handler = handler;
  }

  get inputNames() {
    return this.handler.inputNames;
  }

  get outputNames() {
    return this.handler.outputNames;
  }

  get inputMetadata() {
    return this.handler.inputMetadata;
  }

  get outputMetadata() {
    return this.handler.outputMetadata;
  }

  get providers() {
    return this.handler.providers;
  }

  providerReport() {
    return this.handler.providerReport();
  }

  /**
   * @param {unknown} feeds
   * @param {unknown} [fetchesOrOptions]
   * @param {unknown} [options]
   */
  async run(feeds, fetchesOrOptions, options) {
    if (!isRecord(feeds) || isTensor(feeds)) throw mustBe("the feeds", "an object with input names as its keys", feeds);
    if (options === undefined && !areFetches(fetchesOrOptions, this.outputNames)) {
      return await this.handler.run(feeds, undefined, fetchesOrOptions);
    }
    return await this.handler.run(feeds, readFetches(fetchesOrOptions, this.outputNames), options);
  }

  release() {
    return this.handler.dispose();
  }

  [Symbol.asyncDispose]() {
    return this.release();
  }

  startProfiling() {
    this.handler.startProfiling();
  }

  endProfiling() {
    return this.handler.endProfiling();
  }

  /**
   * @param {number} depth
   * @param {import("node:util").InspectOptions} options
   * @param {typeof import("node:util").inspect} inspect
   */
  [Symbol.for("nodejs.util.inspect.custom")](depth, options, inspect) {
    /** @type {(ports: SessionHandler["inputMetadata"]) => Record<string, string>} */
    const forms = (ports) =>
      Object.fromEntries(
        ports.map((port) => [port.name, port.isTensor ? `${port.type}[${port.shape.join(", ")}]` : "not a tensor"]),
      );
    const ports = { inputs: forms(this.inputMetadata), outputs: forms(this.outputMetadata) };
    return `InferenceSession ${inspect(ports, { ...options, depth })}`;
  }
}

exports.InferenceSession = InferenceSession;
