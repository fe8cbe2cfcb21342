"use strict";

// One form for the workers of browsers and of servers, and for an engine on the caller's own thread.

const { Engine } = require("./engine.js");
const { builtin, isServer } = require("./platform.js");

/** @import { Notice, Post, Request, SealedMessage } from "./protocol.js" */

/**
 * @typedef {object} Link
 * @property {Post<Request | SealedMessage>} post
 * @property {(busy: boolean) => void} keepAlive Whether the process should wait for it.
 * @property {() => unknown} terminate
 * @property {boolean} [inThisThread]
 */

/** @type {(url: URL, receive: (notice: Notice) => void) => Link} */
function startServerWorker(url, receive) {
  // The options of the process, such as --input-type or a loader, are not for this script.
  const worker = new (builtin("node:worker_threads").Worker)(url, { execArgv: [] });
  worker.on("message", receive);
  worker.on("error", (error) => receive({ kind: "crash", message: String(error) }));
  return {
    post: (message, transfer) => worker.postMessage(message, /** @type {any[]} */ (transfer)),
    keepAlive: (busy) => (busy ? worker.ref() : worker.unref()),
    terminate: () => worker.terminate(),
  };
}

/** @type {Map<string, string>} */
const importers = new Map();

/** A worker's script must have the page's origin, but it may import one from a CDN. @type {(url: URL) => string} */
function sameOrigin({ origin, href }) {
  if (origin === self.location.origin) return href;
  const script = new Blob([`import ${JSON.stringify(href)};`], { type: "text/javascript" });
  if (!importers.has(href)) importers.set(href, URL.createObjectURL(script));
  return /** @type {string} */ (importers.get(href));
}

/** @type {(url: URL, receive: (notice: Notice) => void) => Link} */
function startBrowserWorker(url, receive) {
  const worker = new Worker(sameOrigin(url), { type: "module", name: "ortolan" });
  worker.onmessage = (event) => receive(event.data);
  worker.onmessageerror = () => receive({ kind: "crash", message: "a message from its worker could not be read" });
  worker.onerror = (event) => {
    event.preventDefault();
    receive({ kind: "crash", message: event.message || `${url} could not be started as a worker` });
  };
  return {
    post: (message, transfer = []) => worker.postMessage(message, transfer),
    keepAlive() {},
    terminate: () => worker.terminate(),
  };
}

/** @type {(receive: (notice: Notice) => void) => Link} */
function startInThisThread(receive) {
  /** @type {Engine | undefined} */
  let engine = new Engine(receive);
  return {
    post: (message) => void setTimeout(() => engine?.receive(/** @type {Request} */ (message))),
    keepAlive() {},
    terminate: () => (engine = undefined),
    inThisThread: true,
  };
}

module.exports = { startInThisThread, startWorker: isServer ? startServerWorker : startBrowserWorker };
