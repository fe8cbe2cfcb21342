"use strict";

const PAGE = 1 << 16;
/** As CMakeLists.txt links the modules. */
const FIRST_PAGES = 256;
const MOST_PAGES = 65536;

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** An instance's memory. Addresses and lengths arrive as signed numbers, which are negative from 2 GiB on. */
class Memory {
  /**
   * Shared memory reserves its maximum, which a phone may refuse.
   * @param {boolean} shared
   * @param {number} maximum
   * @returns {Memory}
   */
  static create(shared, maximum = MOST_PAGES) {
    try {
      return new Memory(new WebAssembly.Memory({ initial: FIRST_PAGES, maximum, shared }), maximum);
    } catch (error) {
      if (maximum === FIRST_PAGES) throw error;
      return Memory.create(shared, maximum / 2);
    }
  }

  /** @param {WebAssembly.Memory} raw */
  constructor(raw, mostPages = MOST_PAGES) {
    this.raw = raw;
    this.mostBytes = mostPages * PAGE;
  }

  /** @type {(address: number, length: number) => Uint8Array} */
  bytes = (address, length) => {
    // If another thread has grown it, this thread's `buffer` may still be the short one, until it grows it itself.
    if ((address >>> 0) + (length >>> 0) > this.raw.buffer.byteLength) this.raw.grow(0);
    return new Uint8Array(this.raw.buffer, address >>> 0, length >>> 0);
  };

  /** A decoder takes no shared memory, so it gets a copy. @type {(address: number, length: number) => string} */
  text = (address, length) => decoder.decode(this.bytes(address, length).slice());

  /** Growing is slow, so it takes some more than is needed if it can. @type {(bytes: number) => boolean} */
  growTo = (bytes) => {
    const pages = this.raw.grow(0);
    const needed = Math.max(0, Math.ceil((bytes >>> 0) / PAGE) - pages);
    return [Math.max(needed, Math.min(pages >> 2, 1024)), needed].some((more) => {
      try {
        return this.raw.grow(more) > 0;
      } catch {
        return false;
      }
    });
  };
}

exports.Memory = Memory;
