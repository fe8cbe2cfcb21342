"use strict";

// Chooses one of the two WebAssembly files, and compiles it once.

const { readOwnFile } = require("./download.js");

/** A module whose one function gives f32x4.relaxed_madd(x, x, x). */
// prettier-ignore
const RELAXED_PROBE = Uint8Array.of(
  0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0,
  10, 13, 1, 11, 0, 32, 0, 32, 0, 32, 0, 253, 133, 2, 11,
);

/** The import of the memory, up to its flags: the two names, and the kind. */
const MEMORY_IMPORT = new TextEncoder().encode("\x03env\x06memory\x02");
const [BOUNDED, BOUNDED_AND_SHARED] = [1, 3];

/**
 * One file serves with threads and without. Atomic instructions are valid on memory that is not shared, so the two
 * differ only in one flag.
 * @type {(bytes: Uint8Array<ArrayBuffer>, shared: boolean, url: URL) => Promise<WebAssembly.Module>}
 */
function compile(bytes, shared, url) {
  const at = bytes.findIndex((_, start) => MEMORY_IMPORT.every((byte, i) => bytes[start + i] === byte));
  if (at < 0) throw Object.assign(new Error(`${url} is not Ortolan's WebAssembly`), { code: "ORTOLAN_FAIL" });
  bytes[at + MEMORY_IMPORT.length] = shared ? BOUNDED_AND_SHARED : BOUNDED;
  return WebAssembly.compile(bytes);
}

/** @type {Map<string, Promise<any>>} */
const made = new Map();

/** A failure is forgotten, so that a later load tries again. @type {<T>(key: string, make: () => Promise<T>) => Promise<T>} */
function once(key, make) {
  const promise = made.get(key) ?? make();
  made.set(key, promise);
  promise.catch(() => made.delete(key));
  return promise;
}

/** @type {(wanted: boolean) => string} */
const variant = (wanted) => (wanted && WebAssembly.validate(RELAXED_PROBE) ? "relaxed.wasm" : "simd.wasm");

/** @type {(url: URL) => Promise<Uint8Array<ArrayBuffer>>} */
const fetchModule = (url) => once(url.href, () => readOwnFile(url));

/** @type {(url: URL, shared: boolean) => Promise<WebAssembly.Module>} */
const compileModule = (url, shared) =>
  once(`${shared} ${url}`, async () => compile(await fetchModule(url), shared, url));

module.exports = { compileModule, fetchModule, variant };
