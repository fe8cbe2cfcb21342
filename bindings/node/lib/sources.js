"use strict";

// The forms that a model, or a file of its external data, may take.

const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { isAnyArrayBuffer } = require("node:util").types;
const { isRecord, mistake, mustBe } = require("./errors.js");

/**
 * Absolute, since the file is opened later, when the working directory may have changed.
 * @type {(value: unknown, subject: string) => string}
 */
function toPath(value, subject) {
  const isUrl = value instanceof URL || (typeof value === "string" && /^(file|https?):\/\//.test(value));
  if (isUrl && !String(value).startsWith("file:")) {
    throw mistake(`${subject} is a URL, but Ortolan downloads nothing: fetch it and pass the bytes`);
  }
  const file = isUrl ? fileURLToPath(value) : value;
  if (typeof file !== "string" || file === "" || file.includes("\0")) throw mustBe(subject, "a path", value);
  return path.isAbsolute(file) ? file : process.cwd() + path.sep + file;
}

/** @type {(value: unknown, subject: string) => string | Uint8Array} */
function toSource(value, subject) {
  if (typeof value === "string" || value instanceof URL) return toPath(value, subject);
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

/** @type {(entry: unknown, subject: string) => [location: string, data: string | Uint8Array | Blob]} */
function toExternalData(entry, subject) {
  const { path: location, data } = isRecord(entry) ? entry : { path: entry, data: entry };
  if (typeof location !== "string") throw mustBe(`the path of ${subject}`, "a string", location);
  return [location, data instanceof Blob ? data : toSource(data, `the data of ${subject}`)];
}

module.exports = { partOf, toExternalData, toPath, toSource };
