"use strict";

// onnxruntime-node calls a provider "cpu" where the core says "CPUExecutionProvider".

const { addon } = require("./addon.js");

/** @type {(provider: string) => string} */
const shortName = (provider) => provider.replace(/ExecutionProvider$/, "").toLowerCase();

/** @returns {{name: string, bundled: boolean}[]} */
const listSupportedBackends = () => addon.providers().map((name) => ({ name: shortName(name), bundled: true }));

/**
 * A name that the core lacks is passed on as it is, for the core to warn of.
 * @type {(name: string) => string}
 */
const providerNamed = (name) => addon.providers().find((provider) => shortName(provider) === name) ?? name;

module.exports = { listSupportedBackends, providerNamed };
