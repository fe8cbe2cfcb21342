"use strict";

// Loads the addon, turns its jobs into promises, and closes it when this thread exits.

const { setImmediate } = require("node:timers");
const { addonPath } = require("./addon-path.js");

/** @import { Addon, Ticket } from "./native.js" */

/**
 * Not with require(): a test runner may evaluate this file anew, and each copy needs an instance of its own.
 * @returns {Addon}
 */
function load() {
  try {
    const instance = { exports: /** @type {Addon} */ ({}) };
    process.dlopen(instance, addonPath);
    return instance.exports;
  } catch (cause) {
    const reason = /** @type {Error} */ (cause).message.split("\n")[0];
    const remedy = "Run `npm rebuild` with install scripts allowed; that needs CMake and a C++20 compiler.";
    throw new Error(`Ortolan has no addon that loads on this system (${reason}). ${remedy}`, { cause });
  }
}

const addon = load();
/** @type {Map<number, () => void>} */
const waiting = new Map();
let exiting = false;

addon.open((ticket) => waiting.get(ticket)?.());

// process.exit() and an uncaught exception run no cleanup hook, and a listener that exits skips those after it.
process.prependListener("exit", () => {
  if (Reflect.get(process, "_exiting") === false) return; // Somebody only emitted the event.
  exiting = true;
  addon.close();
});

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

/** Once it is true, every session has been closed, and its profile written. */
const isExiting = () => exiting;

module.exports = { addon, isExiting, perform };
