"use strict";

// Converts onnxruntime-node's options to the core's, which decides what they mean. Unknown ones are ignored.

const { env } = require("onnxruntime-common");
const { mustBe, unsupported } = require("./errors.js");
const { isRecord } = require("./kinds.js");
const { readProvider } = require("./providers.js");
const { runtime } = require("./runtime.js");
const { toExternalData } = require("./sources.js");

const OPTIMIZATIONS = new Map(Object.entries({ disabled: 0, basic: 1, extended: 2, layout: 3, all: 99 }));
const SEVERITIES = ["verbose", "info", "warning", "error", "fatal"];
const MAX_INT32 = 2 ** 31 - 1;
const DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path";

/** @type {(value: unknown, subject: string) => Record<string, any>} */
function record(value, subject) {
  if (!isRecord(value)) throw mustBe(subject, "an object", value);
  return value;
}

/** @type {(value: unknown, subject: string) => unknown[]} */
function list(value, subject) {
  if (!Array.isArray(value)) throw mustBe(subject, "an array", value);
  return Array.from(value);
}

/** @type {(value: any, subject: string, most: number) => number} */
function count(value, subject, most) {
  if (Number.isInteger(value) && value >= 0 && value <= most) return value;
  throw mustBe(subject, `a whole number from 0 to ${most}`, value);
}

/** @type {(signal: any) => AbortSignal | undefined} */
function abortSignal(signal) {
  if (signal === undefined || signal === null) return undefined;
  if (typeof signal.throwIfAborted !== "function") throw mustBe("signal", "an AbortSignal", signal);
  return signal;
}

/** @type {(level: any) => number} */
function optimization(level) {
  const number = OPTIMIZATIONS.get(level);
  if (number !== undefined) return number;
  throw mustBe("graphOptimizationLevel", `one of ${[...OPTIMIZATIONS.keys()].join(", ")}`, level);
}

/**
 * While env.logLevel has its default, ORTOLAN_LOG decides.
 * @type {(level: unknown) => number | undefined}
 */
function logSeverity(level) {
  if (level !== undefined && level !== null) return count(level, "logSeverityLevel", SEVERITIES.length - 1);
  return env.logLevel && env.logLevel !== "warning" ? SEVERITIES.indexOf(env.logLevel) : undefined;
}

/**
 * Entries may nest: {session: {x: 1}} is "session.x".
 * @type {(extra: Record<string, unknown>, prefix?: string) => [key: string, value: unknown][]}
 */
const configEntries = (extra, prefix = "") =>
  Object.entries(extra).flatMap(([key, value]) =>
    isRecord(value) ? configEntries(value, `${prefix}${key}.`) : [[prefix + key, value]],
  );

/** @type {(entry: [string, unknown]) => [string, string]} */
function asText([key, value]) {
  if (key === DATA_FOLDER_KEY) return [key, runtime.toPath(value, "the folder of external data")];
  return [key, String(typeof value === "boolean" ? Number(value) : value)];
}

/** @param {unknown} given */
function readSessionOptions(given = {}) {
  const options = record(given, "the session's options");
  const prefix = options.profileFilePrefix ?? "onnxruntime_profile_";
  if (typeof prefix !== "string") throw mustBe("profileFilePrefix", "a string", prefix);
  const config = configEntries(record(options.extra ?? {}, "extra")).filter(
    ([, value]) => value !== undefined && value !== null,
  );
  const onProgress = options.onProgress ?? undefined;
  if (onProgress && typeof onProgress !== "function") throw mustBe("onProgress", "a function", onProgress);
  const savedAt = options.optimizedModelFilePath;
  const sizes = Object.entries(record(options.freeDimensionOverrides ?? {}, "freeDimensionOverrides"));
  const externalData = list(options.externalData ?? [], "externalData");
  return {
    signal: abortSignal(options.signal),
    profilePrefix: prefix,
    externalData: externalData.map((entry, i) => toExternalData(entry, `externalData[${i}]`)),
    settings: {
      onProgress,
      threads: count(options.intraOpNumThreads ?? 0, "intraOpNumThreads", MAX_INT32),
      optimization: optimization(options.graphOptimizationLevel ?? "all"),
      config: config.map(asText),
      providers: list(options.executionProviders ?? [], "executionProviders").map(readProvider),
      operatorLibraries: list(options.customOpsLibraries ?? [], "customOpsLibraries").map((path, i) =>
        runtime.toPath(path, `customOpsLibraries[${i}]`),
      ),
      optimizedModelPath: savedAt ? runtime.toPath(savedAt, "optimizedModelFilePath") : "",
      profilePrefix: options.enableProfiling ? prefix : undefined,
      logSeverity: logSeverity(options.logSeverityLevel),
      sizes: sizes.map(
        /** @returns {[string, number]} */
        ([name, size]) => [name, count(size, `freeDimensionOverrides.${name}`, Number.MAX_SAFE_INTEGER)],
      ),
    },
  };
}

/** @type {(given: unknown) => {signal?: AbortSignal}} */
function readRunOptions(given = {}) {
  const options = record(given, "the run's options");
  if (options.activeLoraAdapters?.length) throw unsupported("LoRA adapters are not supported");
  if (options.terminate) {
    throw Object.assign(new Error("the run was terminated at the caller's request"), { code: "ORTOLAN_STOPPED" });
  }
  return { signal: abortSignal(options.signal) };
}

module.exports = { readRunOptions, readSessionOptions };
