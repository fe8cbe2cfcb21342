"use strict";

// Tells kinds of objects apart by their tags, since `instanceof` fails for those of a frame or of a test runner's realm.

/** @type {(value: unknown) => string} */
const tagOf = (value) => Object.prototype.toString.call(value).slice("[object ".length, -1);

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
const isRecord = (value) => tagOf(value) === "Object";

/**
 * @param {unknown} value
 * @returns {value is Map<any, any>}
 */
const isMap = (value) => tagOf(value) === "Map";

/**
 * @param {unknown} value
 * @returns {value is Blob}
 */
const isBlob = (value) => ["Blob", "File"].includes(tagOf(value));

/**
 * @param {unknown} value
 * @returns {value is ArrayBufferLike}
 */
const isAnyArrayBuffer = (value) => ["ArrayBuffer", "SharedArrayBuffer"].includes(tagOf(value));

module.exports = { isAnyArrayBuffer, isBlob, isMap, isRecord, tagOf };
