"use strict";

/**
 * Names a value briefly, however large it is.
 * @param {unknown} value
 * @returns {string}
 */
function describe(value) {
  if (typeof value === "string")
    return `'${JSON.stringify(value.slice(0, 60)).slice(1, -1)}'${value.length > 60 ? "..." : ""}`;
  if (typeof value === "bigint") return `${value}n`;
  if (value === null || (typeof value !== "object" && typeof value !== "function")) return String(value);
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

/** @type {(names: readonly string[]) => string} */
const listNames = (names) => names.map((name) => JSON.stringify(name)).join(", ") || "nothing";

module.exports = { listNames, mistake, mustBe, unsupported };
