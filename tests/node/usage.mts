// Never run: `npm run lint` checks that the declarations accept this, and refuse what they should.

import type { InferenceSession as Common } from "onnxruntime-common";
import ort, { InferenceSession, Tensor, env, listSupportedBackends } from "ortolan";

env.logLevel = "error";
const options: ort.InferenceSession.SessionOptions = { executionProviders: [listSupportedBackends()[0].name] };
await using session: InferenceSession = await ort.InferenceSession.create("model.onnx", options);

const x = new Tensor("float32", [1, 2], [1, 2]);
const { y } = await session.run({ x }, ["y"], { signal: AbortSignal.timeout(100) });
const { scores } = await session.run<{ scores: Map<string, number>[] }>({ x: [x], counts: { a: 1 } });

export const dims: readonly number[] = y.dims;
export const score: number | undefined = scores[0].get("yes");
export const asOnnxruntimes: Common = session;

// @ts-expect-error: feeds are tensors.
await session.run({ x: 1 });
// @ts-expect-error: there is no such level.
await InferenceSession.create("model.onnx", { graphOptimizationLevel: "most" });
