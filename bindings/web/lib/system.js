"use strict";

// The little that Emscripten's C library asks of its host, in a module that has no files and no signals.

const NOT_SUPPORTED = 52; // WASI's ENOSYS

/**
 * @param {import("./memory.js").Memory} memory
 * @returns {WebAssembly.Imports}
 */
function systemImports({ raw, bytes, growTo }) {
  /** @type {(address: number, length: number) => DataView} */
  function view(address, length) {
    const { buffer, byteOffset } = bytes(address, length);
    return new DataView(buffer, byteOffset, length);
  }
  // Each worker's performance.now() starts at its own zero.
  const { timeOrigin } = performance;
  const now = () => timeOrigin + performance.now();
  function abort() {
    throw new Error("the module aborted");
  }
  return {
    env: {
      memory: raw,
      emscripten_get_now: now,
      emscripten_resize_heap: growTo,
      emscripten_exit_with_live_runtime: abort,
      _emscripten_receive_on_main_thread_js: abort,
      _abort_js: abort,
      exit: abort,
    },
    wasi_snapshot_preview1: {
      /** @type {(clock: number, precision: bigint, to: number) => number} */
      clock_time_get(_clock, _precision, to) {
        view(to, 8).setBigUint64(0, BigInt(Math.round(now() * 1e6)), true);
        return 0;
      },
      fd_write: () => NOT_SUPPORTED,
    },
  };
}

module.exports = { systemImports };
