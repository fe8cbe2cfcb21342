"use strict";

// The script of every worker. scripts/build.js bundles it into one file, which imports nothing.

const { Engine } = require("./engine.js");
const { builtin, isServer } = require("./platform.js");

const port = /** @type {any} */ (isServer ? builtin("node:worker_threads").parentPort : self);
const engine = new Engine((message, transfer) => port.postMessage(message, transfer));

if (isServer) port.on("message", (/** @type {any} */ message) => engine.receive(message));
else port.onmessage = (/** @type {MessageEvent} */ event) => engine.receive(event.data);
port.postMessage({ kind: "ready" });
