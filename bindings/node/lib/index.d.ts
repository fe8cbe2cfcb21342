/// <reference lib="esnext.disposable" />

import type { InferenceSession as Common, Tensor } from "onnxruntime-common";

export * from "onnxruntime-common";

/** An input or an output. A sequence is an array, a map is a Map, and an empty optional is null. */
export type Value = Tensor | Value[] | Map<string | bigint | number, string | bigint | number> | null;

export interface NodeAssignment {
  /** In words, as errors name it. */
  node: string;
  op: string;
  provider: string;
  /** Null on the CPU. */
  region: number | null;
  /** The reason of each provider that came before. */
  declined: Record<string, string>;
}

/** How far the download of one file has come, in bytes. */
export interface Progress {
  url: string;
  loaded: number;
  /** Undefined while the size is unknown. */
  total: number | undefined;
}

export class InferenceSession {
  private constructor();

  /** Loads a model, off the event loop, from a path, a `file:` URL or bytes. ortolan/web takes any URL. */
  static create(
    model: string | URL | Blob | ArrayBufferLike | ArrayBufferView,
    options?: InferenceSession.SessionOptions,
  ): Promise<InferenceSession>;
  static create(
    buffer: ArrayBufferLike,
    byteOffset: number,
    byteLength?: number,
    options?: InferenceSession.SessionOptions,
  ): Promise<InferenceSession>;

  /** The inputs that have no initial value in the model. */
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  /** The providers in use, in order of preference, as in "CPUExecutionProvider". */
  readonly providers: readonly string[];

  /** For each node that folding has left: the provider that runs it, and why those before it do not. */
  providerReport(): NodeAssignment[];

  /**
   * Runs the model off the event loop, on copies of the feeds that are made before this returns.
   * Where not all outputs are tensors, name their types: `run<{ scores: Map<string, number>[] }>(feeds)`.
   */
  run<Outputs = InferenceSession.ReturnType>(
    feeds: InferenceSession.FeedsType,
    options?: InferenceSession.RunOptions,
  ): Promise<Outputs>;
  run<Outputs = InferenceSession.ReturnType>(
    feeds: InferenceSession.FeedsType,
    fetches: InferenceSession.FetchesType | undefined,
    options?: InferenceSession.RunOptions,
  ): Promise<Outputs>;

  /** Frees the model once the runs already started have ended. Later runs are refused. */
  release(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;

  startProfiling(): void;
  /** Writes the profile in Chrome's trace format, if one is being taken, and gives the file's path. */
  endProfiling(): string | undefined;
}

export namespace InferenceSession {
  interface SessionOptions extends Common.SessionOptions {
    /** Libraries of custom operators that were written for onnxruntime. */
    customOpsLibraries?: readonly (string | URL)[];
    /** Called as ortolan/web downloads the model and its external data. */
    onProgress?: (progress: Progress) => void;
    /** Stops the load, which then rejects with the signal's reason. */
    signal?: AbortSignal;
  }
  interface RunOptions extends Common.RunOptions {
    /** Stops the run, which then rejects with the signal's reason. */
    signal?: AbortSignal;
  }
  type FeedsType = { readonly [name: string]: Value | { readonly [key: string]: string | bigint | number } };

  type OnnxValueMapType = Common.OnnxValueMapType;
  type NullableOnnxValueMapType = Common.NullableOnnxValueMapType;
  type FetchesType = Common.FetchesType;
  type ReturnType = Common.ReturnType;
  type ExecutionProviderOptionMap = Common.ExecutionProviderOptionMap;
  type ExecutionProviderName = Common.ExecutionProviderName;
  type ExecutionProviderConfig = Common.ExecutionProviderConfig;
  type ExecutionProviderOption = Common.ExecutionProviderOption;
  type CpuExecutionProviderOption = Common.CpuExecutionProviderOption;
  type CudaExecutionProviderOption = Common.CudaExecutionProviderOption;
  type DmlExecutionProviderOption = Common.DmlExecutionProviderOption;
  type TensorRtExecutionProviderOption = Common.TensorRtExecutionProviderOption;
  type WebAssemblyExecutionProviderOption = Common.WebAssemblyExecutionProviderOption;
  type WebGLExecutionProviderOption = Common.WebGLExecutionProviderOption;
  type XnnpackExecutionProviderOption = Common.XnnpackExecutionProviderOption;
  type WebGpuExecutionProviderOption = Common.WebGpuExecutionProviderOption;
  type WebNNExecutionProviderOption = Common.WebNNExecutionProviderOption;
  type QnnExecutionProviderOption = Common.QnnExecutionProviderOption;
  type CoreMLExecutionProviderOption = Common.CoreMLExecutionProviderOption;
  type NnapiExecutionProviderOption = Common.NnapiExecutionProviderOption;
  type ValueMetadataBase = Common.ValueMetadataBase;
  type NonTensorValueMetadata = Common.NonTensorValueMetadata;
  type TensorValueMetadata = Common.TensorValueMetadata;
  type ValueMetadata = Common.ValueMetadata;
}

/** The providers that can really run here. */
export function listSupportedBackends(): { name: string; bundled: boolean }[];

/** Makes a library's provider available to later sessions, in all threads. */
export function registerExecutionProviderLibrary(registrationName: string, path: string | URL): void;
/** The library is unloaded once its last session has been released. */
export function unregisterExecutionProviderLibrary(registrationName: string): void;
