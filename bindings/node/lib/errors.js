"use strict";

const { constants } = require("node:os");
const { inspect } = require("node:util");

/**
 * Names a value briefly, however large it is.
 * @param {unknown} value
 * @returns {string}
 */
function describe(value) {
  if (typeof value !== "object" || value === null) return inspect(value, { maxStringLength: 60 });
  const kind = value.constructor?.name || "Object";
  return `${/^[AEIO]/.test(kind) ? "an" : "a"} ${kind}`;
}

/**
 * A caller's mistake, with the code that the core gives those that it finds.
 * @param {string} message
 * @param {new (message: string) => Error} [Kind]
 * @returns {Error}
 */
const mistake = (message, Kind = TypeError) => Object.assign(new Kind(message), { code: "ORTOLAN_INVALID_ARGUMENT" });

/** @type {(subject: string, wanted: string, value: unknown) => Error} */
const mustBe = (subject, wanted, value) => mistake(`${subject} must be ${wanted}, but is ${describe(value)}`);

/** @type {(message: string) => Error} */
const unsupported = (message) => Object.assign(new Error(message), { code: "ORTOLAN_NOT_IMPLEMENTED" });

/**
 * Gives an error that has an `errno` the code that Node's own file functions would, such as "ENOENT".
 * @type {(error: NodeJS.ErrnoException) => Error}
 */
function withSystemCode(error) {
  error.code ??= Object.entries(constants.errno).find(([, number]) => number === error.errno)?.[0];
  return error;
}

/** @type {(names: readonly string[]) => string} */
const listNames = (names) => names.map((name) => JSON.stringify(name)).join(", ") || "nothing";

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
const isRecord = (value) => Object.prototype.toString.call(value) === "[object Object]";

module.exports = { isRecord, listNames, mistake, mustBe, unsupported, withSystemCode };
