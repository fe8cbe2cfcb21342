import type * as Common from "onnxruntime-common";
import { InferenceSession, listSupportedBackends } from "../../node/lib/index.js";

export * from "onnxruntime-common";
export type { NodeAssignment, Progress, Value } from "../../node/lib/index.js";
export { InferenceSession, listSupportedBackends };

export const env: Common.Env & {
  wasm: {
    /** The URL of a folder with worker.js and the two WebAssembly files, if they are not beside the script. */
    ortolanPath?: string | URL;
  };
};

declare const ort: Omit<typeof Common, "InferenceSession" | "env"> & {
  InferenceSession: typeof InferenceSession;
  env: typeof env;
  listSupportedBackends: typeof listSupportedBackends;
};
export default ort;
