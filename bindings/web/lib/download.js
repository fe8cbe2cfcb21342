"use strict";

const { builtin, isServer } = require("./platform.js");

/** @import { LoadRequest } from "../../node/lib/native.js" */

/** @type {(url: string | URL, reason: string, code?: string, cause?: unknown) => Error} */
const failure = (url, reason, code = "ORTOLAN_FAIL", cause = undefined) =>
  Object.assign(new Error(`cannot fetch ${String(url).slice(0, 200)}: ${reason}`, { cause }), { code });

/** @type {(url: string | URL, signal?: AbortSignal) => Promise<Response>} */
async function open(url, signal) {
  const response = await fetch(url, { signal }).catch((cause) => {
    throw failure(url, "the server cannot be reached, or does not allow this origin", undefined, cause);
  });
  const { ok, status, headers } = response;
  if (!ok) throw failure(url, `the server answered ${status}`, status === 404 ? "ORTOLAN_NO_SUCH_FILE" : undefined);
  // Many development servers answer so for any file that they lack.
  if (headers.get("content-type")?.startsWith("text/html")) {
    throw failure(url, "the server answered with a web page", "ORTOLAN_NO_SUCH_FILE");
  }
  return response;
}

/**
 * Gives a Blob, which a browser keeps outside the page's memory, or on the disk if it is large.
 * @type {(url: string, signal: AbortSignal, onProgress: LoadRequest["onProgress"]) => Promise<Blob>}
 */
async function download(url, signal, onProgress) {
  const response = await open(url, signal);
  // With compression, the length is not that of the bytes that arrive.
  const length = response.headers.has("content-encoding") ? 0 : Number(response.headers.get("content-length"));
  let loaded = 0;
  /** @type {{error: unknown} | undefined} */
  let thrown;
  const counter = new TransformStream({
    transform(chunk, controller) {
      controller.enqueue(chunk);
      loaded += chunk.length;
      try {
        onProgress?.({ url, loaded, total: loaded <= length ? length : undefined });
      } catch (error) {
        thrown = { error };
        throw error;
      }
    },
  });
  const blob = await new Response(response.body?.pipeThrough(counter)).blob().catch((cause) => {
    throw thrown ? thrown.error : failure(url, `the download broke off after ${loaded} bytes`, undefined, cause);
  });
  if (loaded !== length) onProgress?.({ url, loaded, total: loaded });
  return blob;
}

/** Reads one of the package's own files. @type {(url: URL) => Promise<Uint8Array<ArrayBuffer>>} */
async function readOwnFile(url) {
  if (isServer && url.protocol === "file:") return new Uint8Array(await builtin("node:fs").promises.readFile(url));
  return new Uint8Array(await (await open(url)).arrayBuffer());
}

module.exports = { download, readOwnFile };
