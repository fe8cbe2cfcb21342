"use strict";

// What runs the models: the addon, or else the WebAssembly build. The other files of this folder, but for addon*.js,
// backend.js, index.js and paths.js, use nothing of Node's. ortolan/web is made of them, with its own file for this one.

const { existsSync } = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { openAddon } = require("./addon.js");
const { toPath } = require("./paths.js");

/** @returns {import("./native.js").Runtime} */
function choose() {
  try {
    return openAddon();
  } catch (cause) {
    const reason = /** @type {Error} */ (cause).message.split("\n")[0];
    const problem = `Ortolan has no addon that loads on this system (${reason})`;
    const remedy = "Run `npm rebuild` with install scripts allowed; that needs CMake and a C++20 compiler.";
    const fileAt = (/** @type {string} */ name) => pathToFileURL(path.join(__dirname, "../../web/dist", name));
    if (!existsSync(fileAt("worker.js"))) throw new Error(`${problem}. ${remedy}`, { cause });
    if (require("node:worker_threads").isMainThread) {
      process.emitWarning(`${problem}, so it uses its slower WebAssembly build. ${remedy}`, { code: "ORTOLAN_WASM" });
    }
    return { ...require("../../web/lib/runtime.js").createRuntime(fileAt), toPath };
  }
}

exports.runtime = choose();
