// Cases that each need a process of their own: `node --expose-gc lifetime-cases.mjs NAME`. See lifetime.test.mjs.

import assert from "node:assert/strict";
import { once, setMaxListeners } from "node:events";
import { writeSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker, isMainThread, parentPort, workerData } from "node:worker_threads";
import { assertAll, checkAffine, filled, load, loopFeeds, modelPath, ort } from "./support.mjs";

/** Two threads, so that there is a pool even on one core. */
const POOLED = { intraOpNumThreads: 2 };
const kept = [];

/** To standard error and unbuffered, so that it is in order with the log. */
const say = (text) => writeSync(2, `${text}\n`);

const usedSession = async () => checkAffine(await load("affine", POOLED));

/** Starts more endless runs than there are threads, so that some are still queued. */
async function startEndlessRuns(options) {
  const session = await load("loop", POOLED);
  const runs = Array.from({ length: 70 }, () => session.run(loopFeeds(), options));
  await sleep(30);
  return runs;
}

/** What a worker can be asked to do. Each posts one message. */
const jobs = {
  async runOnce() {
    kept.push(await usedSession());
    parentPort.postMessage("right");
  },
  async runEndlessly() {
    await startEndlessRuns();
    parentPort.postMessage("running");
  },
  async runRepeatedly() {
    const session = await load("affine", POOLED);
    parentPort.postMessage("running");
    for (;;) await Promise.all([checkAffine(session, 1, 1), session.run({ x: filled(1, 1, 3) }).catch(() => {})]);
  },
  async loadRepeatedly() {
    kept.push(await usedSession());
    parentPort.postMessage("loading");
    for (;;) await Promise.all([load("chain"), load("affine")]);
  },
  async exitDuringRun() {
    await jobs.runEndlessly();
    process.exit(5);
  },
  async throwDuringRun() {
    await jobs.runEndlessly();
    throw new Error("unrelated bug");
  },
};

const startWorker = (job) => new Worker(new URL(import.meta.url), { workerData: job });

async function runOnceInWorker() {
  const worker = startWorker("runOnce");
  assert.deepEqual(await Promise.all([once(worker, "message"), once(worker, "exit")]), [["right"], [0]]);
}

async function busyWorker(job) {
  const worker = startWorker(job);
  await once(worker, "message");
  return worker;
}

/** The growth in MB of the peak, over 150 sessions of 4 MB that are never released. */
async function growthFromAbandonedSessions(between) {
  const abandon = async (count) => {
    for (let i = 0; i < count; i++) {
      await checkAffine(await load("heavy", POOLED), 1, 1, 1024);
      between();
    }
    return process.resourceUsage().maxRSS / 1024;
  };
  const before = await abandon(20);
  return (await abandon(150)) - before;
}

const cases = {
  async "never used"() {
    ort();
  },
  async "natural exit with live sessions"() {
    kept.push(await usedSession(), await usedSession());
  },
  async "natural exit with released sessions"() {
    await (await usedSession()).release();
    await (await usedSession()).release();
  },
  async "natural exit waits for a run"() {
    const session = await load("loop", POOLED);
    session.run(loopFeeds(100)).then((outputs) => (assertAll(outputs, 2), say("run finished")));
  },
  async "natural exit after the exit listeners were removed"() {
    kept.push(await usedSession());
    process.removeAllListeners("exit");
  },
  async "process.exit during runs"() {
    await startEndlessRuns();
    process.exit(7);
  },
  async "process.exit during a load"() {
    kept.push(await usedSession());
    load("chain");
    process.exit(7);
  },
  async "process.exit in an earlier exit listener"() {
    process.on("exit", () => process.exit(7));
    kept.push(await usedSession());
  },
  async "uncaught exception during runs"() {
    await startEndlessRuns();
    setImmediate(() => assert.fail("unrelated bug"));
  },
  async "unhandled rejection during runs"() {
    await startEndlessRuns();
    Promise.reject(new Error("unrelated bug"));
  },
  async "calls from an exit listener"() {
    const session = await usedSession();
    process.on("exit", () => [checkAffine(session), load("affine"), session.release()]);
  },
  async "an exit event that is only emitted"() {
    const session = await usedSession();
    process.emit("exit", 0);
    process.exitCode = 0; // Node took it for an exit with the top-level await unsettled.
    await checkAffine(session);
  },
  async "loaded anew, as by a test runner"() {
    const session = await usedSession();
    const { cache } = createRequire(import.meta.url);
    for (const file of Object.keys(cache)) if (file.includes("bindings") && file.endsWith(".js")) delete cache[file];
    assert.ok(!(session instanceof ort().InferenceSession));
    await Promise.all([checkAffine(session), usedSession()]);
  },
  async "aborted runs stop"() {
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    const runs = await startEndlessRuns({ signal: controller.signal });
    controller.abort();
    for (const run of await Promise.allSettled(runs)) assert.equal(run.reason.name, "AbortError");
    kept.push(await usedSession()); // It gets a thread only if they have stopped.
  },
  async "timers and file I/O go on during runs"() {
    await startEndlessRuns();
    await readFile(modelPath("affine"));
    process.exit(7);
  },

  async "workers load it at once"() {
    await Promise.all(Array.from({ length: 4 }, runOnceInWorker));
  },
  async "workers come and go"() {
    for (let i = 0; i < 5; i++) await runOnceInWorker();
  },
  async "the main thread's session outlives workers"() {
    const session = await usedSession();
    for (let i = 0; i < 3; i++) {
      await runOnceInWorker();
      await checkAffine(session);
      await usedSession();
    }
  },
  async "worker terminated during runs"() {
    await (await busyWorker("runEndlessly")).terminate();
  },
  async "worker terminated during a load"() {
    await (await busyWorker("loadRepeatedly")).terminate();
  },
  async "workers terminated at any moment"() {
    const session = await usedSession();
    for (let delay = 0; delay < 12; delay++) {
      const worker = await busyWorker("runRepeatedly");
      await sleep(delay);
      await worker.terminate();
    }
    await checkAffine(session);
  },
  async "process.exit in a worker during runs"() {
    assert.deepEqual(await once(startWorker("exitDuringRun"), "exit"), [5]);
  },
  async "uncaught exception in a worker during runs"() {
    const worker = startWorker("throwDuringRun");
    const exited = new Promise((resolve) => worker.on("exit", resolve));
    assert.equal((await once(worker, "error"))[0].message, "unrelated bug");
    assert.equal(await exited, 1);
  },
  async "process.exit while a worker runs"() {
    kept.push(await usedSession());
    await busyWorker("runEndlessly");
    process.exit(7);
  },
  async "natural exit while a worker runs"() {
    (await busyWorker("runRepeatedly")).unref();
  },

  async "a session collected during its run"() {
    const run = load("loop", POOLED).then((session) => session.run(loopFeeds(200)));
    const collecting = setInterval(globalThis.gc, 5);
    assertAll(await run, 2);
    clearInterval(collecting);
  },
  async "abandoned sessions are freed by a forced collection"() {
    const growth = await growthFromAbandonedSessions(globalThis.gc);
    assert.ok(growth < 100, `grew by ${growth} MB`);
  },
  async "abandoned sessions are freed unprompted"() {
    const growth = await growthFromAbandonedSessions(() => {});
    assert.ok(growth < 300, `grew by ${growth} MB`);
  },
};

if (isMainThread) {
  process.on("exit", () => say("exit listener"));
  await cases[process.argv[2]]();
} else {
  await jobs[workerData]();
}
