"use strict";

const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { mistake, mustBe } = require("./errors.js");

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

module.exports = { toPath };
