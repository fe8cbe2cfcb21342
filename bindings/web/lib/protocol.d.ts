// What passes between a session's owner (instance.js) and its workers (engine.js).

import type { LoadRequest, Plain, Port, Source } from "../../node/lib/native.js";

/** Tells a busy worker to stop: see stop.js. */
export type StopMark = Int32Array | string;

export interface LoadMessage {
  kind: "load";
  module: WebAssembly.Module;
  /** The module was compiled for shared memory if there is more than one. */
  threads: number;
  settings: Pick<LoadRequest, "optimization" | "config" | "sizes" | "logSeverity">;
  /** A string is a path on the disk. */
  model: Source;
  /** How errors name a model that is not on the disk. */
  name: string;
  externalData: [location: string, data: Source][];
}

export interface RunMessage {
  kind: "run";
  inputs: Plain<Uint8Array>[];
  fetches: number[];
  stop?: StopMark;
}

/** Ends the session, so that its threads return. */
export interface CloseMessage {
  kind: "close";
}

export interface ThreadMessage {
  kind: "thread";
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  start: number;
  stackTop: number;
}

/**
 * On a server, a ThreadMessage passes the owner unread, waiting in a port. Otherwise the owner would hold the memory
 * until its next full garbage collection, which an idle process may never have.
 */
export interface SealedMessage {
  kind: "sealed";
  port: MessagePort;
}

export type Request = LoadMessage | RunMessage | CloseMessage | ThreadMessage;

export interface LoadResult {
  inputs: Port[];
  outputs: Port[];
  nodes: { node: string; op: string }[];
  address: number;
}

/** Each load, run and close gets one reply, in order. A `code` is the core's ErrorCode. */
export type Notice =
  | { kind: "ready" }
  | { kind: "log"; text: string }
  | { kind: "reply"; result?: unknown; code?: number; message?: string }
  | { kind: "crash"; message: string }
  | ThreadMessage
  | SealedMessage;

export type Post<Message> = (message: Message, transfer?: (ArrayBuffer | MessagePort)[]) => void;
