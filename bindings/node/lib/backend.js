"use strict";

// Some programs load onnxruntime-node only for its backend, and take InferenceSession from onnxruntime-common.

const { env, registerBackend } = require("onnxruntime-common");
const { version } = require("../../../package.json");
const { SessionHandler } = require("./handler.js");
const { BUILT_IN, shortName } = require("./providers.js");

const NAME = "ortolan";

/** @type {import("onnxruntime-common").Backend} */
const backend = {
  async init() {},
  createInferenceSessionHandler(model, options) {
    const executionProviders = options?.executionProviders?.filter((config) => config !== NAME);
    return /** @type {Promise<any>} */ (SessionHandler.create(model, { ...options, executionProviders }));
  },
};

function standsInForOnnxruntime() {
  try {
    return require.resolve("onnxruntime-node") === require.resolve("./index.js");
  } catch {
    return false;
  }
}

/** Whoever registers a name first keeps it, so "cpu" is left to onnxruntime-node unless this package replaces it. */
function register() {
  const { versions } = env;
  if (NAME in versions) return; // Another copy of Ortolan came first.
  registerBackend(NAME, backend, 0);
  if (standsInForOnnxruntime()) for (const name of BUILT_IN) registerBackend(shortName(name), backend, 100);
  Object.assign(versions, { [NAME]: version }, versions.node ? {} : { node: versions.common });
}

module.exports = { register };
