"use strict";

// onnxruntime-node calls a provider "cpu" where the core says "CPUExecutionProvider".

const { mustBe } = require("./errors.js");
const { isRecord } = require("./kinds.js");
const { runtime } = require("./runtime.js");

const CPU = "CPUExecutionProvider";
/** Those whose names are known without starting a driver. */
const BUILT_IN = [CPU, "CUDAExecutionProvider"];

/** @type {(provider: string) => string} */
const shortName = (provider) => provider.replace(/ExecutionProvider$/, "").toLowerCase();

/** @returns {{name: string, bundled: boolean}[]} Those that can really run, the CPU first. */
const listSupportedBackends = () =>
  [...new Set([CPU, ...runtime.providers()])].map((name) => ({
    name: shortName(name),
    bundled: BUILT_IN.includes(name),
  }));

/**
 * A name that the core lacks is passed on as it is, for the core to warn of.
 * @type {(name: string) => string}
 */
function providerNamed(name) {
  const matches = (/** @type {string} */ provider) => shortName(provider) === name;
  return BUILT_IN.find(matches) ?? runtime.registeredProviders().find(matches) ?? name;
}

/**
 * Options are text, under the names that Python has for them: {deviceId: 1} is device_id, "1".
 * @type {(config: any, index: number) => import("./native.js").ProviderChoice}
 */
function readProvider(config, index) {
  const name = config?.name ?? config;
  if (typeof name !== "string") throw mustBe(`executionProviders[${index}]`, "a name, or an object with one", config);
  const options = Object.entries(isRecord(config) ? config : {}).filter(
    ([key, value]) => key !== "name" && ["string", "number", "bigint", "boolean"].includes(typeof value),
  );
  return [
    providerNamed(name),
    options.map(([key, value]) => [
      key.replace(/(?<=[a-z\d])[A-Z]+/g, (capitals) => `_${capitals.toLowerCase()}`),
      String(typeof value === "boolean" ? Number(value) : value),
    ]),
  ];
}

/** @type {(name: unknown) => string} */
function registration(name) {
  if (typeof name !== "string") throw mustBe("the registration's name", "a string", name);
  return name;
}

/** @type {(name: unknown, path: unknown) => void} */
const registerExecutionProviderLibrary = (name, path) =>
  runtime.registerLibrary(registration(name), runtime.toPath(path, "the library"));

/** @type {(name: unknown) => void} */
const unregisterExecutionProviderLibrary = (name) => runtime.unregisterLibrary(registration(name));

module.exports = {
  BUILT_IN,
  listSupportedBackends,
  readProvider,
  registerExecutionProviderLibrary,
  shortName,
  unregisterExecutionProviderLibrary,
};
