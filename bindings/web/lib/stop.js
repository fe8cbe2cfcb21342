"use strict";

// A worker reads no message while it computes, so it polls a mark to learn that it should stop. That is a word of shared
// memory. A page that cannot share memory makes a blob: URL and revokes it, which a worker can see without waiting for
// its event loop.

const { canShareMemory } = require("./platform.js");

/** @import { StopMark } from "./protocol.js" */

const newUrl = () => URL.createObjectURL(new Blob());

/** @returns {StopMark} */
const newMark = () => (canShareMemory ? new Int32Array(new SharedArrayBuffer(4)) : newUrl());

/** It also frees the mark. @type {(mark: StopMark) => void} */
function setMark(mark) {
  if (typeof mark === "string") URL.revokeObjectURL(mark);
  else Atomics.store(mark, 0, 1);
}

/** @type {(url: string) => boolean} */
function opens(url) {
  try {
    const request = new XMLHttpRequest();
    request.open("GET", url, false);
    request.send();
    return request.status === 200;
  } catch {
    return false;
  }
}

/** Under a content security policy that forbids blob: URLs, none opens, and none must count as set. */
let urlsOpen = /** @type {boolean | undefined} */ (undefined);

/** @type {(mark: StopMark) => boolean} */
function isSet(mark) {
  if (typeof mark !== "string") return Atomics.load(mark, 0) !== 0;
  if (urlsOpen === false || opens(mark)) return false;
  return (urlsOpen ??= opens(newUrl()));
}

module.exports = { isSet, newMark, setMark };
