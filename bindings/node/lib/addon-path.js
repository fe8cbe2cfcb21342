"use strict";

const path = require("node:path");

/** Where the build puts the addon. A package built for another platform has none there, and compiles its own. */
exports.addonPath = path.join(__dirname, "..", "bin", `${process.platform}-${process.arch}`, "ortolan.node");
