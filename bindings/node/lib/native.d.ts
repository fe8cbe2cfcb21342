// What passes between lib/ and a runtime, which is the addon in src/ or the WebAssembly of bindings/web.

/** Numbers go in as bytes and come out as a buffer. A 4-bit number takes a byte of its own. */
export interface PlainTensor<Numbers> {
  type: string;
  dims: readonly number[];
  data: Numbers | string[];
}

export type Plain<Numbers> =
  | null
  | PlainTensor<Numbers>
  | Plain<Numbers>[]
  | { keys: PlainTensor<Numbers>; values: PlainTensor<Numbers> }
  // A sequence with a map for each row of a matrix. Only outputs take this form.
  | { keys: PlainTensor<Numbers>; rows: PlainTensor<Numbers> };

export type DeclaredType =
  | { kind: "tensor" | "sparse" | "undeclared"; element: string; shape?: (number | string)[] }
  | { kind: "sequence" | "optional"; inner: DeclaredType }
  | { kind: "map"; element: string; inner: DeclaredType };

export interface Port {
  name: string;
  type: DeclaredType;
  hasInitial: boolean;
}

export type ProviderChoice = [name: string, options: [key: string, value: string][]];

/** A string is what Runtime.toPath gave. The addon itself takes no Blob. */
export type Source = string | Uint8Array | Blob;

export interface LoadRequest {
  model: Source;
  externalData: [location: string, data: Source][];
  /** The addon downloads nothing, and so never calls it. */
  onProgress?: (progress: import("./index.js").Progress) => void;
  threads: number;
  optimization: number;
  providers: ProviderChoice[];
  config: [key: string, value: string][];
  logSeverity?: number;
  sizes: [name: string, size: number][];
  operatorLibraries: string[];
  optimizedModelPath: string;
  /** Set to profile from the load on. */
  profilePrefix?: string;
}

export type Session = { readonly opaque: unique symbol };

export interface Loaded {
  session: Session;
  inputs: Port[];
  outputs: Port[];
  providers: string[];
}

export type Outputs = Plain<ArrayBuffer>[];

/** Names a job that will give a `Result`. It must be collected, once the job has ended, or abandoned. */
export type Ticket<Result> = number & { readonly result?: Result };

/** What the addon and a runtime have in common. */
interface Services {
  /** Those that can run. Asking starts their drivers. */
  providers(): string[];
  registeredProviders(): string[];
  registerLibrary(name: string, path: string): void;
  unregisterLibrary(name: string): void;
  assignments(session: Session): import("./index.js").NodeAssignment[];
  startProfiling(session: Session, prefix: string): void;
  /** Gives "" if nothing was being recorded. An error has the `errno` of the file that could not be written. */
  endProfiling(session: Session): string;
}

export interface Addon extends Services {
  open(onEnd: (ticket: number) => void): void;
  /** Stops all jobs, closes all sessions and lets go of the environment. */
  close(): void;
  load(request: LoadRequest): Ticket<Loaded>;
  run(session: Session, inputs: Plain<Uint8Array>[], fetches: number[]): Ticket<Outputs> | Outputs;
  collect<Result>(ticket: Ticket<Result>): Result;
  abandon(ticket: number): void;
  release(session: Session): void;
}

/** `load` and `run` copy the buffers that they are given before they return. */
export interface Runtime extends Services {
  /** Checks the place of a file, and makes it absolute. `subject` is how an error names it. */
  toPath(value: unknown, subject: string): string;
  load(request: LoadRequest, signal?: AbortSignal): Promise<Loaded>;
  run(session: Session, inputs: Plain<Uint8Array>[], fetches: number[], signal?: AbortSignal): Promise<Outputs>;
  release(session: Session): void | Promise<void>;
}
