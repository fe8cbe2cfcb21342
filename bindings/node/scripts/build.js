"use strict";

// Compiles the addon with cmake-js. With --if-needed, does nothing where the package's own addon loads: a packed
// tarball carries one, and so does the package that npm makes from a git URL before it installs it.

const { spawnSync } = require("node:child_process");
const { existsSync, readFileSync, writeFileSync } = require("node:fs");
const { availableParallelism } = require("node:os");
const path = require("node:path");
const { addonPath } = require("../lib/addon-path.js");

/** In a process of its own, since this one could not replace a file that it had loaded. */
const addonLoads = () =>
  existsSync(addonPath) && spawnSync(process.execPath, ["--require", addonPath, "-e", ""]).status === 0;

/** @returns {boolean} Whether it compiled. */
function compile() {
  const jobs = process.env.CMAKE_BUILD_PARALLEL_LEVEL ?? String(availableParallelism());
  const command = [require.resolve("cmake-js/bin/cmake-js"), "build", "--out", "build/npm", "--parallel", jobs];
  // Everything goes to standard error, because programs read what `npm pack` prints.
  return (
    spawnSync(process.execPath, command, { cwd: path.join(__dirname, "../../.."), stdio: ["ignore", 2, 2] }).status ===
    0
  );
}

/** States the oldest glibc that the addon loads with, in a file beside it. */
function recordGlibcFloor() {
  const minors = Array.from(readFileSync(addonPath, "latin1").matchAll(/\bGLIBC_2\.(\d+)/g), (match) =>
    Number(match[1]),
  );
  if (minors.length === 0) return;
  const requirements = JSON.stringify({ glibc: `>=2.${Math.max(...minors)}` });
  writeFileSync(path.join(path.dirname(addonPath), "requirements.json"), `${requirements}\n`);
}

/** Whether ORTOLAN_CUDA asks for a provider that a packed addon came without. */
const lacksCuda = () =>
  /^(1|on|true|yes)$/i.test(process.env.ORTOLAN_CUDA ?? "") &&
  !existsSync(path.join(path.dirname(addonPath), "libortolan_cuda.so"));

function main() {
  if (process.argv.includes("--if-needed") && addonLoads() && !lacksCuda()) return;
  if (compile()) return recordGlibcFloor();
  console.error("Ortolan's addon did not compile. It needs CMake 3.25 or later and a C++20 compiler.");
  process.exitCode = 1;
}

main();
