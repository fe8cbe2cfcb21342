"use strict";

// ONNX's sequences, maps and optionals are arrays, Maps and null here.

const { mustBe, unsupported } = require("./errors.js");
const { isMap, isRecord } = require("./kinds.js");
const { ARRAY_OF, decodeElements, decodeTensor, encodeTensor } = require("./tensors.js");

/** @import { DeclaredType, Plain, PlainTensor } from "./native.js" */
/** @import { Value } from "./index.js" */

/**
 * The forms in which a map's keys and values may be given, by their declared type.
 * @type {Record<string, [wanted: string, accepts: (item: any) => boolean] | undefined>}
 */
const SCALARS = {
  string: ["a string", (item) => typeof item === "string"],
  float32: ["a number", (item) => typeof item === "number"],
  float64: ["a number", (item) => typeof item === "number"],
  int64: [
    "a 64-bit integer",
    (item) => (typeof item === "bigint" ? BigInt.asIntN(64, item) === item : Number.isSafeInteger(item)),
  ],
};

/** @type {(items: any[], type: string, subject: string) => PlainTensor<Uint8Array>} */
function encodeScalars(items, type, subject) {
  const scalar = SCALARS[type];
  if (!scalar) throw unsupported(`${subject} is ${type}, but a map can hold only ${Object.keys(SCALARS).join(", ")}`);
  const [wanted, accepts] = scalar;
  for (const item of items) if (!accepts(item)) throw mustBe(subject, wanted, item);
  const Elements = ARRAY_OF.get(type);
  const data = Elements ? new Elements(type === "int64" ? items.map(BigInt) : items) : items;
  return encodeTensor({ type, dims: [items.length], data }, subject);
}

/** @type {(value: unknown, keyType: string, inner: DeclaredType, subject: string) => Plain<Uint8Array>} */
function encodeMap(value, keyType, inner, subject) {
  const map = keyType === "string" && isRecord(value) ? new Map(Object.entries(value)) : value;
  if (!isMap(map)) throw mustBe(subject, "a Map", value);
  return {
    keys: encodeScalars([...map.keys()], keyType, `a key of ${subject}`),
    values: encodeScalars(
      [...map.values()],
      inner.kind === "tensor" ? inner.element : inner.kind,
      `a value of ${subject}`,
    ),
  };
}

/**
 * @param {unknown} value
 * @param {DeclaredType} type
 * @param {string} subject How an error names the value.
 * @returns {Plain<Uint8Array>}
 */
function encode(value, type, subject) {
  switch (type.kind) {
    case "optional":
      return value === undefined || value === null ? null : encode(value, type.inner, subject);
    case "sequence":
      if (!Array.isArray(value)) throw mustBe(`${subject}, a sequence,`, "an array", value);
      return Array.from(value, (item, i) => encode(item, type.inner, `item ${i} of ${subject}`));
    case "map":
      return encodeMap(value, type.element, type.inner, subject);
    default:
      return encodeTensor(value, subject);
  }
}

/** @type {(keys: any[], values: ArrayLike<any>, first: number) => Map<any, any>} */
function mapOf(keys, values, first) {
  const map = new Map();
  for (let i = 0; i < keys.length; i++) map.set(keys[i], values[first + i]);
  return map;
}

/** @type {(plain: Plain<ArrayBuffer>, subject: string) => Value} */
function decode(plain, subject) {
  if (plain === null) return null;
  if (Array.isArray(plain)) return plain.map((item) => decode(item, subject));
  if (!("keys" in plain)) return decodeTensor(plain, subject);
  const keys = Array.from(decodeElements(plain.keys, subject));
  if ("values" in plain) return mapOf(keys, decodeElements(plain.values, subject), 0);
  const values = decodeElements(plain.rows, subject);
  const maps = [];
  for (let row = 0; row < plain.rows.dims[0]; row++) maps.push(mapOf(keys, values, row * keys.length));
  return maps;
}

module.exports = { decode, encode };
