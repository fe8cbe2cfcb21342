"use strict";

// Loads the addon, turns its jobs into promises, and closes it when this thread exits.

const { constants } = require("node:os");
const { setImmediate } = require("node:timers");
const { addonPath } = require("./addon-path.js");
const { isBlob } = require("./kinds.js");
const { toPath } = require("./paths.js");

/** @import { Addon, Runtime, Ticket } from "./native.js" */

/** @type {Addon} */
let addon;
/** @type {Map<number, () => void>} */
const waiting = new Map();
/** Once it is true, every session has been closed, and its profile written. */
let exiting = false;

/** @type {Promise<void> | undefined} */
let turn;

/** Without this, a loop that awaits short runs would keep timers and I/O waiting for good. */
const nextTurn = () => (turn ??= new Promise((resolve) => setImmediate(() => resolve((turn = undefined)))));

/**
 * Starts a job before it returns, and gives the job's result.
 * @template {object} Result
 * @param {() => Ticket<Result> | Result} start Gives the result itself if the job was too short for a thread.
 * @param {AbortSignal | undefined} signal
 * @returns {Promise<Result>}
 */
async function perform(start, signal) {
  signal?.throwIfAborted();
  // Like all that an exit listener starts, it never settles. A rejection would change the exit code.
  if (exiting) return new Promise(() => {});

  const ticket = start();
  if (typeof ticket !== "number") {
    await nextTurn();
    signal?.throwIfAborted();
    return ticket;
  }
  let wake = () => {};
  await new Promise((resolve) => {
    wake = () => resolve(undefined);
    waiting.set(ticket, wake);
    signal?.addEventListener("abort", wake);
  });
  waiting.delete(ticket);
  signal?.removeEventListener("abort", wake);
  if (signal?.aborted) {
    addon.abandon(ticket);
    throw signal.reason;
  }
  // Collecting here, and not in the addon's callback, gives errors the stack of the caller who awaits them.
  return addon.collect(ticket);
}

/** @type {Runtime["load"]} */
async function load(request, signal) {
  const bytesOf = async (/** @type {Blob} */ blob) => new Uint8Array(await blob.arrayBuffer());
  // Without a Blob nothing is awaited, so that buffers are copied before the caller goes on.
  if (isBlob(request.model)) request.model = await bytesOf(request.model);
  for (const entry of request.externalData) if (isBlob(entry[1])) entry[1] = await bytesOf(entry[1]);
  return await perform(() => addon.load(request), signal);
}

/** @type {Runtime["endProfiling"]} */
function endProfiling(session) {
  try {
    return exiting ? "" : addon.endProfiling(session);
  } catch (thrown) {
    // It gets the code that Node's own file functions would give it, such as "ENOENT".
    const error = /** @type {NodeJS.ErrnoException} */ (thrown);
    error.code ??= Object.entries(constants.errno).find(([, number]) => number === error.errno)?.[0];
    throw error;
  }
}

/**
 * Throws if there is no addon that loads.
 * @returns {Runtime}
 */
function openAddon() {
  // Not with require(): a test runner may evaluate this file anew, and each copy needs an instance of its own.
  const instance = { exports: /** @type {Addon} */ ({}) };
  process.dlopen(instance, addonPath);
  addon = instance.exports;
  addon.open((ticket) => waiting.get(ticket)?.());

  // process.exit() and an uncaught exception run no cleanup hook, and a listener that exits skips those after it.
  process.prependListener("exit", () => {
    if (Reflect.get(process, "_exiting") === false) return; // Somebody only emitted the event.
    exiting = true;
    addon.close();
  });

  return {
    toPath,
    load,
    run: (session, inputs, fetches, signal) => perform(() => addon.run(session, inputs, fetches), signal),
    release: (session) => addon.release(session),
    assignments: (session) => addon.assignments(session),
    startProfiling: (session, prefix) => (exiting ? undefined : addon.startProfiling(session, prefix)),
    endProfiling,
    providers: () => addon.providers(),
    registeredProviders: () => addon.registeredProviders(),
    registerLibrary: (name, path) => addon.registerLibrary(name, path),
    unregisterLibrary: (name) => addon.unregisterLibrary(name),
  };
}

module.exports = { openAddon };
