"use strict";

const encoder = new TextEncoder();

/** The JavaScript values that one call into the module works with, by number. src/js.h is the other side. */
class Handles {
  /** @type {any[]} */
  #values = [null];
  /** Those that the module has made, which can be transferred. @type {ArrayBuffer[]} */
  #buffers = [];

  /** @type {(value: unknown) => number} */
  #add = (value) => (value === null || value === undefined ? 0 : this.#values.push(value) - 1);

  /** Gives 0 if there is no memory for it. @type {(make: () => unknown) => number} */
  #addLarge = (make) => {
    try {
      return this.#add(make());
    } catch {
      return 0;
    }
  };

  /** @type {(handle: number) => Uint8Array} */
  #encoded = (handle) => {
    if (typeof this.#values[handle] === "string") this.#values[handle] = encoder.encode(this.#values[handle]);
    return this.#values[handle];
  };

  /**
   * @param {unknown} argument
   * @param {(handle: number) => number} exported
   * @returns {[result: any, buffers: ArrayBuffer[]]}
   */
  call(argument, exported) {
    const handle = exported(this.#add(argument));
    const [result, buffers] = [this.#values[handle], this.#buffers];
    [this.#values, this.#buffers] = [[null], []];
    return [result, buffers];
  }

  /**
   * @param {import("./memory.js").Memory} memory
   * @returns {Record<string, (...numbers: number[]) => unknown>}
   */
  imports({ bytes, text }) {
    const value = (/** @type {number} */ handle) => this.#values[handle];
    return {
      get: (object, key, length) => this.#add(value(object)[text(key, length)]),
      at: (list, index) => this.#add(value(list)[index]),
      isList: (handle) => Array.isArray(value(handle)),
      length: (handle) => this.#encoded(handle).length,
      number: value,
      copy: (handle, to) => bytes(to, this.#encoded(handle).length).set(value(handle)),
      newNumber: this.#add,
      newText: (from, length) => this.#addLarge(() => text(from, length)),
      newBuffer: (from, length) =>
        this.#addLarge(() => {
          const { buffer } = bytes(from, length).slice();
          this.#buffers.push(buffer);
          return buffer;
        }),
      newList: () => this.#add([]),
      newObject: () => this.#add({}),
      push: (list, item) => value(list).push(value(item)),
      set: (object, key, length, member) => (value(object)[text(key, length)] = value(member)),
    };
  }
}

module.exports = { Handles };
