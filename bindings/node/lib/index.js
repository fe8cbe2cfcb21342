"use strict";

const { register } = require("./backend.js");
const {
  listSupportedBackends,
  registerExecutionProviderLibrary,
  unregisterExecutionProviderLibrary,
} = require("./providers.js");
const { InferenceSession } = require("./session.js");

register();

// Node finds the named exports for ES modules by reading this literal, the spread of require() included.
module.exports = {
  ...require("onnxruntime-common"),
  InferenceSession,
  listSupportedBackends,
  registerExecutionProviderLibrary,
  unregisterExecutionProviderLibrary,
};
