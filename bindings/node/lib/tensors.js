"use strict";

// Between the Tensor of onnxruntime-common and the addon's plain form.

const { Tensor } = require("onnxruntime-common");
const { mistake, mustBe, unsupported } = require("./errors.js");
const { tagOf } = require("./kinds.js");

/** @import { PlainTensor } from "./native.js" */

/** @type {Map<string, new (source: any) => NodeJS.TypedArray>} */
const ARRAY_OF = new Map(
  Object.entries({
    float16: Uint16Array,
    float32: Float32Array,
    float64: Float64Array,
    int4: Uint8Array,
    int8: Int8Array,
    int16: Int16Array,
    int32: Int32Array,
    int64: BigInt64Array,
    uint4: Uint8Array,
    uint8: Uint8Array,
    uint16: Uint16Array,
    uint32: Uint32Array,
    uint64: BigUint64Array,
    bool: Uint8Array,
  }),
);

/**
 * A program may hold several copies of onnxruntime-common, so a tensor is known by its members and not its class.
 * @param {any} value
 * @returns {value is Tensor}
 */
const isTensor = (value) => typeof value?.type === "string" && Array.isArray(value.dims) && "data" in value;

/** @type {(type: string) => boolean} */
const isPacked = (type) => type === "int4" || type === "uint4";

/** @type {(dims: readonly number[]) => number} */
const sizeOf = (dims) => dims.reduce((size, dim) => size * dim, 1);

/** @type {(pairs: ArrayLike<any>, size: number) => Uint8Array} */
const unpack = (pairs, size) => new Uint8Array(size).map((_, i) => (pairs[i >> 1] >> (4 * (i & 1))) & 15);

/** @type {(singles: Uint8Array) => Uint8Array} */
const pack = (singles) =>
  new Uint8Array(Math.ceil(singles.length / 2)).map((_, i) => (singles[2 * i] & 15) | (singles[2 * i + 1] << 4));

/** @type {(subject: string, type: string) => Error} */
const beyondTensor = (subject, type) => unsupported(`${subject} is ${type}, which a Tensor cannot hold in JavaScript`);

/** @type {(data: unknown, type: string, subject: string) => void} */
function checkElements(data, type, subject) {
  if (type === "string") {
    if (!Array.isArray(data)) throw mustBe(`the data of ${subject}`, "an array of strings", data);
    const wrong = data.findIndex((item) => typeof item !== "string");
    if (wrong >= 0) throw mustBe(`element ${wrong} of ${subject}`, "a string", data[wrong]);
    return;
  }
  const wanted = ARRAY_OF.get(type)?.name;
  if (!wanted) throw beyondTensor(subject, type);
  const found = ArrayBuffer.isView(data) ? tagOf(data) : undefined;
  if (found === wanted || (type === "float16" && found === "Float16Array")) return;
  throw mustBe(`the data of ${subject}, which is ${type},`, `of class ${wanted}`, data);
}

/**
 * The elements of a tensor, once they are known to fit its type and dims.
 * @param {unknown} tensor
 * @param {string} subject
 * @returns {Tensor["data"]}
 */
function checkedData(tensor, subject) {
  if (!isTensor(tensor)) throw mustBe(subject, "a Tensor", tensor);
  const { type, dims, location = "cpu" } = tensor;
  if (location === "none") throw mistake(`${subject} has been disposed`);
  if (location !== "cpu" && location !== "cpu-pinned") throw mustBe(`the location of ${subject}`, "'cpu'", location);
  const wrong = dims.findIndex((dim) => !Number.isSafeInteger(dim) || dim < 0);
  if (wrong >= 0) throw mustBe(`dims[${wrong}] of ${subject}`, "a whole number from 0 up", dims[wrong]);

  const { data } = tensor;
  checkElements(data, type, subject);
  const length = isPacked(type) ? Math.ceil(sizeOf(dims) / 2) : sizeOf(dims);
  if (data.length === length) return data;
  const hint = data.length === 0 ? " (was its buffer transferred?)" : "";
  const needs = `${subject} is ${type}[${dims.join(", ")}], which needs data of length ${length}`;
  throw mistake(`${needs}, but has ${data.length}${hint}`, RangeError);
}

/**
 * @param {any} tensor
 * @param {string} subject How an error names the tensor.
 * @returns {PlainTensor<Uint8Array>}
 */
function encodeTensor(tensor, subject) {
  const data = checkedData(tensor, subject);
  const { type, dims } = tensor;
  if (Array.isArray(data)) return { type, dims, data };
  if (isPacked(type) || data.length === 0) return { type, dims, data: unpack(data, sizeOf(dims)) };
  return { type, dims, data: new Uint8Array(data.buffer, data.byteOffset, data.byteLength) };
}

/** @type {(plain: PlainTensor<ArrayBuffer>, subject: string) => any} */
function decodeElements({ type, data }, subject) {
  if (Array.isArray(data)) return data;
  const Elements = ARRAY_OF.get(type);
  if (!Elements) throw beyondTensor(subject, type);
  return isPacked(type) ? pack(new Uint8Array(data)) : new Elements(data);
}

/** @type {(plain: PlainTensor<ArrayBuffer>, subject: string) => Tensor} */
const decodeTensor = (plain, subject) =>
  new Tensor(/** @type {Tensor.Type} */ (plain.type), decodeElements(plain, subject), plain.dims);

/**
 * Throws unless an output can be written to the tensor that the caller gave for it.
 * @type {(output: unknown, target: Tensor, subject: string) => void}
 */
function checkFit(output, target, subject) {
  checkedData(target, `the tensor given for ${subject}`);
  /** @type {(value: unknown) => string} */
  const form = (value) => (isTensor(value) ? `${value.type}[${value.dims.join(", ")}]` : "no tensor");
  if (form(output) === form(target)) return;
  throw mistake(`${subject} is ${form(output)}, but the tensor given for it is ${form(target)}`);
}

/** @type {(output: Tensor, target: Tensor) => void} */
function copyInto({ data: from }, { data: to }) {
  if (Array.isArray(from) || Array.isArray(to)) Object.assign(to, from);
  else if (to.length > 0) new Uint8Array(to.buffer, to.byteOffset, to.byteLength).set(new Uint8Array(from.buffer));
}

module.exports = { ARRAY_OF, checkFit, copyInto, decodeElements, decodeTensor, encodeTensor, isTensor };
