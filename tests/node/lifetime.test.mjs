import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { ROOT } from "./support.mjs";

const [CREATED, RELEASED, LISTENER] = ["environment created", "environment released", "exit listener"];

function runCase(name, level) {
  const script = join(ROOT, "tests/node/lifetime-cases.mjs");
  const options = { env: { ...process.env, ORTOLAN_LOG: level }, timeout: 60_000, killSignal: "SIGKILL" };
  return spawnSync(process.execPath, ["--expose-gc", script, name], { ...options, encoding: "utf8" });
}

/**
 * Exit listeners run before `main` returns, so a release in a static destructor would come too late for the default
 * `events`. Given a function in place of the list, the events need only satisfy it.
 */
function check(name, { status = 0, prints = "", events = [CREATED, RELEASED, LISTENER] } = {}) {
  test(name, () => {
    const child = runCase(name, "verbose");
    assert.equal(child.status ?? child.signal, status, child.stderr);
    assert.ok(child.stderr.includes(prints), child.stderr);
    const seen = child.stderr.match(/environment (created|released)$|^exit listener$/gm);
    if (Array.isArray(events)) assert.deepEqual(seen, events);
    else assert.ok(events(seen), child.stderr);
  });
}

const count = (events, event) => events.filter((each) => each === event).length;
const allReleased = (events) =>
  events[0] === CREATED && events.at(-1) === LISTENER && count(events, CREATED) === count(events, RELEASED);

check("never used", { events: [LISTENER] });
check("natural exit with live sessions");
check("natural exit with released sessions");
check("natural exit waits for a run", { prints: "run finished" });
check("natural exit after the exit listeners were removed", { events: [CREATED, RELEASED] });
check("process.exit during runs", { status: 7 });
check("process.exit during a load", { status: 7 });
check("process.exit in an earlier exit listener", { status: 7 });
check("uncaught exception during runs", { status: 1, prints: "unrelated bug" });
check("unhandled rejection during runs", { status: 1, prints: "unrelated bug" });
check("calls from an exit listener");
check("an exit event that is only emitted", { events: [CREATED, LISTENER, RELEASED, LISTENER] });
check("loaded anew, as by a test runner");
check("aborted runs stop");
check("timers and file I/O go on during runs", { status: 7 });

check("workers load it at once", { events: allReleased });
check("workers come and go", { events: [...Array(5).fill([CREATED, RELEASED]).flat(), LISTENER] });
check("the main thread's session outlives workers");
check("worker terminated during runs");
check("worker terminated during a load");
check("workers terminated at any moment");
check("process.exit in a worker during runs");
check("uncaught exception in a worker during runs");
// Node ends its workers after the main thread's exit listeners.
check("process.exit while a worker runs", { status: 7, events: [CREATED, LISTENER, RELEASED] });
check("natural exit while a worker runs", { events: [CREATED, LISTENER, RELEASED] });

check("a session collected during its run");
check("abandoned sessions are freed by a forced collection");
check("abandoned sessions are freed unprompted");

test("ordinary use prints nothing", () => {
  const { stdout, stderr } = runCase("the main thread's session outlives workers", "");
  assert.equal(stdout + stderr, `${LISTENER}\n`);
});
