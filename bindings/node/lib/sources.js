"use strict";

// The forms that a model, or a file of its external data, may take.

const { mistake, mustBe } = require("./errors.js");
const { isAnyArrayBuffer, isBlob, isRecord } = require("./kinds.js");
const { runtime } = require("./runtime.js");

/** @import { Source } from "./native.js" */

/** @type {(value: unknown, subject: string) => Source} */
function toSource(value, subject) {
  if (typeof value === "string" || value instanceof URL) return runtime.toPath(value, subject);
  if (isBlob(value)) return value;
  if (!isAnyArrayBuffer(value) && !ArrayBuffer.isView(value)) throw mustBe(subject, "a path or a buffer", value);
  if (value.byteLength === 0) return new Uint8Array(); // It may be detached, and then cannot be viewed.
  if (isAnyArrayBuffer(value)) return new Uint8Array(value);
  return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
}

/** @type {(buffer: ArrayBufferLike, offset: number, length: unknown) => Uint8Array} */
function partOf(buffer, offset, length = buffer.byteLength - offset) {
  if (typeof length !== "number") throw mustBe("byteLength", "a number", length);
  const whole = Number.isSafeInteger(offset) && Number.isSafeInteger(length);
  if (whole && offset >= 0 && length > 0 && offset + length <= buffer.byteLength) {
    return new Uint8Array(buffer, offset, length);
  }
  const part = `byteOffset ${offset} and byteLength ${length}`;
  throw mistake(`${part} are not a part of a buffer of ${buffer.byteLength} bytes`, RangeError);
}

/** @type {(entry: unknown, subject: string) => [location: string, data: Source]} */
function toExternalData(entry, subject) {
  const { path: location, data } = isRecord(entry) ? entry : { path: entry, data: entry };
  if (typeof location !== "string") throw mustBe(`the path of ${subject}`, "a string", location);
  return [location, toSource(data, `the data of ${subject}`)];
}

module.exports = { partOf, toExternalData, toSource };
