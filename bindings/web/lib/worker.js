"use strict";

// The script of every worker. scripts/build.js bundles it into one file, which imports nothing.

const { Engine } = require("./engine.js");
const { builtin, isServer } = require("./platform.js");

const port = /** @type {any} */ (isServer ? builtin("node:worker_threads").parentPort : self);

const engine = new Engine((message, transfer) => {
  if (!isServer || message.kind !== "thread") return port.postMessage(message, transfer);
  const { port1, port2 } = new (builtin("node:worker_threads").MessageChannel)();
  port1.postMessage(message);
  port.postMessage({ kind: "sealed", port: port2 }, [port2]);
});

/** @type {(message: any) => unknown} */
const receive = (message) =>
  message.kind === "sealed" ? message.port.on("message", receive) : engine.receive(message);

if (isServer) port.on("message", receive);
else port.onmessage = (/** @type {MessageEvent} */ event) => receive(event.data);
port.postMessage({ kind: "ready" });
