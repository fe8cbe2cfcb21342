"use strict";

// A model and its external data, as the files that core/base/os/wasm/host.h reads. They stay outside the module's
// memory, which cannot shrink: the core reads each weight when it packs it.

const { builtin } = require("./platform.js");

/** @import { Source } from "../../node/lib/native.js" */
/** @typedef {{size: number, read(offset: number, to: Uint8Array): void, close(): void}} Reader */

/** A read from a Blob is a round trip to another process, so small ones are served from one of this size. */
const WINDOW = 4 << 20;

/** Frees a buffer at once where the engine can, since an idle worker collects no garbage. @param {any} buffer */
const free = (buffer) => void buffer.transfer?.(0);

/** @type {(bytes: Uint8Array) => Reader} */
const readBytes = (bytes) => ({
  size: bytes.length,
  read: (offset, to) => to.set(bytes.subarray(offset, offset + to.length)),
  close: () => free(bytes.buffer),
});

/** @type {(blob: Blob) => Reader} */
function readBlob(blob) {
  let [start, window] = [0, new Uint8Array()];
  return {
    size: blob.size,
    read(offset, to) {
      // A read that jumps is one of a header, which is followed by another jump.
      const length = offset >= start && offset <= start + window.length ? Math.min(WINDOW, 4 * window.length) : 0;
      if (offset < start || offset + to.length > start + window.length) {
        free(window.buffer);
        const part = blob.slice(offset, offset + Math.max(to.length, length));
        [start, window] = [offset, new Uint8Array(new (Reflect.get(self, "FileReaderSync"))().readAsArrayBuffer(part))];
      }
      to.set(window.subarray(offset - start, offset - start + to.length));
    },
    close: () => free(window.buffer),
  };
}

/** @type {(path: string) => Reader} */
function readDisk(path) {
  const fs = builtin("node:fs");
  const status = fs.statSync(path);
  if (!status.isFile()) throw new Error("not a regular file");
  const file = fs.openSync(path, "r");
  return {
    size: status.size,
    read(offset, to) {
      for (let done = 0, count; done < to.length; done += count) {
        count = fs.readSync(file, to, done, to.length - done, offset + done);
        if (count === 0) throw new Error("truncated");
      }
    },
    close: () => fs.closeSync(file),
  };
}

/** @type {(source: Source) => Reader} */
const readerOf = (source) =>
  typeof source === "string" ? readDisk(source) : source instanceof Uint8Array ? readBytes(source) : readBlob(source);

/** The same file has the same key, however its path is spelled. @type {(path: string) => string} */
function keyOf(path) {
  const parts = [];
  for (const part of path.split(/[/\\]/)) {
    if (part === "..") parts.pop();
    else if (part !== "" && part !== ".") parts.push(part);
  }
  return `/${parts.join("/")}`;
}

/** A JavaScript exception must not pass through the module. @type {<T>(attempt: () => T, otherwise: T) => T} */
function orElse(attempt, otherwise) {
  try {
    return attempt();
  } catch {
    return otherwise;
  }
}

class Files {
  /** Those that the caller gave, which seem to lie beside the model. @type {Map<string, Source>} */
  #given = new Map();
  /** @type {Map<string, number>} */
  #numbers = new Map();
  /** @type {Reader[]} */
  #readers = [];
  #onDisk = false;

  /**
   * @param {import("./protocol.js").LoadMessage} message
   * @returns {string} The path of the model.
   */
  mount({ model, name, externalData }) {
    this.#onDisk = typeof model === "string";
    const path = typeof model === "string" ? model : name;
    const folder = this.#resolve(path.replace(/[^/\\]*$/, "."));
    for (const [location, data] of externalData) this.#given.set(keyOf(`${folder}/${location}`), data);
    if (!this.#onDisk) this.#given.set(keyOf(path), model);
    return path;
  }

  close() {
    for (const reader of this.#readers.splice(0)) reader.close();
    this.#given.clear();
  }

  /** Gives "" if there is no such file. @type {(path: string) => string} */
  #resolve(path) {
    if (!this.#onDisk) return this.#given.has(keyOf(path)) || keyOf(path) === "/" ? keyOf(path) : "";
    const real = (/** @type {string} */ place) => builtin("node:fs").realpathSync(place).replaceAll("\\", "/");
    // The longest start of the path that exists may be a folder in which the caller gave the rest.
    for (let end = path.length; end > 0; end = path.lastIndexOf("/", end - 1)) {
      const found = orElse(() => real(path.slice(0, end)), "") + path.slice(end);
      if (end === path.length ? found : this.#given.has(keyOf(found))) return found;
    }
    return "";
  }

  /** @type {(path: string) => number} */
  #open(path) {
    const key = keyOf(path);
    const source = this.#given.get(key) ?? (this.#onDisk ? path : undefined);
    if (source !== undefined && !this.#numbers.has(key))
      this.#numbers.set(key, this.#readers.push(readerOf(source)) - 1);
    return this.#numbers.get(key) ?? -1;
  }

  /**
   * @param {import("./memory.js").Memory} memory
   * @returns {Record<string, (...numbers: number[]) => unknown>}
   */
  imports({ bytes, text }) {
    return {
      resolve: (path, length, to, capacity) => {
        const resolved = new TextEncoder().encode(this.#resolve(text(path, length)));
        if (resolved.length > capacity) return 0;
        bytes(to, capacity).set(resolved);
        return resolved.length;
      },
      open: (path, length) => orElse(() => this.#open(text(path, length)), -1),
      size: (file) => this.#readers[file].size,
      read: (file, offset, to, length) =>
        orElse(() => (this.#readers[file].read(offset, bytes(to, length)), true), false),
    };
  }
}

module.exports = { Files };
