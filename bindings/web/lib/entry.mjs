// ortolan/web. scripts/build.js bundles it, so that a page can import it as it is.

import * as common from "onnxruntime-common";
import manifest from "../../../package.json" with { type: "json" };
import { listSupportedBackends } from "../../node/lib/providers.js";
import { InferenceSession } from "../../node/lib/session.js";

Object.assign(common.env.versions, { web: common.env.versions.common, ortolan: manifest.version });
// Where this is not set, transformers.js sets it and downloads onnxruntime's WebAssembly. Ortolan does not read it.
common.env.wasm.wasmPaths = {};

export * from "onnxruntime-common";
export { InferenceSession, listSupportedBackends };
export default { ...common, InferenceSession, listSupportedBackends };
