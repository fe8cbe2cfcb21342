"use strict";

const { writeFileSync } = require("node:fs");
const { threadId } = require("node:worker_threads");

/** @import { Step } from "./native.js" */

/** A profile that is never ended must not fill memory: later events are dropped. */
const MAX_EVENTS = 1_000_000;

/** On the core's clock, which is the system's monotonic one. */
const nowNs = () => Number(process.hrtime.bigint());

/** Gathers events in Chrome's trace format, under the names that onnxruntime gives them. */
class Profile {
  #prefix;
  #startNs = nowNs();
  /** @type {object[]} */
  #events = [];

  /** @param {string} prefix */
  constructor(prefix) {
    this.#prefix = prefix;
  }

  /**
   * Starts timing a load or a run, and gives the function to call at its end.
   * @param {string} name
   * @returns {(steps?: Step[]) => void}
   */
  begin(name) {
    const startNs = nowNs();
    return (steps = []) => {
      for (const { node, op, provider, inputs, outputs, startNs, durationNs } of steps) {
        this.#add("Node", `${node}_kernel_time`, startNs, durationNs, { op_name: op, provider, inputs, outputs });
      }
      this.#add("Session", name, startNs, nowNs() - startNs, {});
    };
  }

  /** @returns {string} The path of a new file. */
  write() {
    const text = `[\n${this.#events.map((event) => JSON.stringify(event)).join(",\n")}\n]\n`;
    const stem = `${this.#prefix}_${new Date().toISOString().slice(0, 19).replace("T", "_").replaceAll(":", "-")}`;
    for (let attempt = 0; ; attempt++) {
      const file = attempt === 0 ? `${stem}.json` : `${stem}_${attempt}.json`;
      try {
        writeFileSync(file, text, { flag: "wx" });
        return file;
      } catch (error) {
        if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EEXIST") throw error;
      }
    }
  }

  /**
   * @param {string} cat
   * @param {string} name
   * @param {number} startNs
   * @param {number} durationNs
   * @param {object} args
   */
  #add(cat, name, startNs, durationNs, args) {
    if (this.#events.length === MAX_EVENTS) return;
    const [ts, dur] = [(startNs - this.#startNs) / 1000, durationNs / 1000];
    this.#events.push({ cat, name, ph: "X", pid: process.pid, tid: threadId, ts, dur, args });
  }
}

exports.Profile = Profile;
