"use strict";

/**
 * A module of Node's, which Bun and Deno have too, or undefined in a browser. No bundler sees this as an import.
 * @type {typeof process.getBuiltinModule}
 */
const builtin = (/** @type {string} */ name) => globalThis.process?.getBuiltinModule?.(name);

/** Electron's pages have Node's modules, but only a browser's workers. */
const isServer = builtin("node:worker_threads") !== undefined && Reflect.get(process, "type") !== "renderer";

const canShareMemory = isServer || globalThis.crossOriginIsolated === true;

module.exports = { builtin, canShareMemory, isServer };
