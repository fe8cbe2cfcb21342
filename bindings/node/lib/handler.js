"use strict";

const { listNames, mistake } = require("./errors.js");
const { readRunOptions, readSessionOptions } = require("./options.js");
const { runtime } = require("./runtime.js");
const { toSource } = require("./sources.js");
const { checkFit, copyInto } = require("./tensors.js");
const { decode, encode } = require("./values.js");

/** @import { InferenceSession, Tensor, Value } from "./index.js" */
/** @import { Loaded, Port } from "./native.js" */

/** @type {(port: Port) => InferenceSession.ValueMetadata} */
function metadataOf({ name, type }) {
  if (type.kind !== "tensor") return { name, isTensor: false };
  return { name, isTensor: true, type: /** @type {Tensor.Type} */ (type.element), shape: type.shape ?? [] };
}

/** A loaded model, in the form that onnxruntime-common asks of a backend. */
class SessionHandler {
  #session;
  #inputs;
  #outputs;
  #profilePrefix;
  #released = false;

  /**
   * @param {unknown} source
   * @param {unknown} options
   * @returns {Promise<SessionHandler>}
   */
  static async create(source, options) {
    const model = toSource(source, "the model");
    const { signal, profilePrefix, externalData, settings } = readSessionOptions(options);
    return new SessionHandler(await runtime.load({ ...settings, model, externalData }, signal), profilePrefix);
  }

  /**
   * @param {Loaded} loaded
   * @param {string} profilePrefix
   */
  constructor({ session, inputs, outputs, providers }, profilePrefix) {
    this.#session = session;
    this.#inputs = inputs.map((port) => ({ ...port, subject: `input ${JSON.stringify(port.name)}` }));
    this.#outputs = outputs.map(({ name }, position) => ({
      name,
      position,
      subject: `output ${JSON.stringify(name)}`,
    }));
    this.#profilePrefix = profilePrefix;
    this.providers = providers;
    this.inputMetadata = inputs.filter((port) => !port.hasInitial).map(metadataOf);
    this.outputMetadata = outputs.map(metadataOf);
    this.inputNames = this.inputMetadata.map(({ name }) => name);
    this.outputNames = this.outputMetadata.map(({ name }) => name);
  }

  /**
   * @param {Record<string, unknown>} feeds
   * @param {Record<string, Tensor | null> | undefined} fetches The outputs to give, by default all.
   * @param {unknown} options
   * @returns {Promise<Record<string, Value>>}
   */
  async run(feeds, fetches, options) {
    const { signal } = readRunOptions(options);
    const inputs = this.#encodeFeeds(feeds);
    const wanted = fetches ? this.#outputs.filter(({ name }) => Object.hasOwn(fetches, name)) : this.#outputs;
    const positions = wanted.map(({ position }) => position);

    const ran = await runtime.run(this.#session, inputs, positions, signal);

    const outputs = wanted.map(({ name, subject }, i) => {
      const [value, target] = [decode(ran[i], subject), fetches?.[name]];
      if (target) checkFit(value, target, subject);
      return { name, value, target };
    });
    // Only once all of them fit, so that a run that fails writes to none.
    for (const { value, target } of outputs) if (target) copyInto(/** @type {Tensor} */ (value), target);
    return Object.fromEntries(outputs.map(({ name, value, target }) => [name, target ?? value]));
  }

  providerReport() {
    return runtime.assignments(this.#session);
  }

  async dispose() {
    try {
      this.endProfiling();
    } finally {
      this.#released = true;
      await runtime.release(this.#session);
    }
  }

  startProfiling() {
    if (!this.#released) runtime.startProfiling(this.#session, this.#profilePrefix);
  }

  endProfiling() {
    return (!this.#released && runtime.endProfiling(this.#session)) || undefined;
  }

  /**
   * Feeds that the model has no input for are ignored: clients pass all that a tokenizer gave them.
   * @param {Record<string, unknown>} feeds
   */
  #encodeFeeds(feeds) {
    return this.#inputs.map(({ name, type, hasInitial, subject }) => {
      const value = feeds[name];
      if (value !== undefined || type.kind === "optional") return encode(value, type, subject);
      if (hasInitial) return null;
      const given = Object.keys(feeds).filter((key) => feeds[key] !== undefined);
      throw mistake(
        `${subject} is missing: the model takes ${listNames(this.inputNames)}, and was fed ${listNames(given)}`,
      );
    });
  }
}

exports.SessionHandler = SessionHandler;
