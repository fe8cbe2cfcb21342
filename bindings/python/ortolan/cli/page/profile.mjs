// Draws the report of `ortolan profile`. All that comes from the model goes into the page as text nodes.

/**
 * @typedef {{ op: string, seconds: number, share: number, operations: number, bytes: number, gflops: number,
 *   gb_per_second: number, share_of_compute_limit: number, share_of_memory_limit: number }} Rates
 * @typedef {Rates & { node: string, kernel: string, provider: string, inputs: string[], outputs: string[],
 *   calls: number }} Step
 * @typedef {{ start: number, seconds: number }} Span
 * @typedef {object} Report
 * @property {string} model
 * @property {{ name: string, type: string, shape: number[], made_up: boolean }[]} inputs
 * @property {number} threads
 * @property {string} isa
 * @property {number} runs
 * @property {number} seconds
 * @property {{ gflops: number, gb_per_second: number }} limits
 * @property {(Rates & { nodes: number })[]} operators
 * @property {Step[]} nodes
 * @property {(Span & { node: number, depth: number })[]} timeline
 * @property {number} arena_bytes
 * @property {(Span & { value: string, offset: number, bytes: number })[]} blocks
 * @property {boolean} truncated
 * @property {{ what: string, node: string, all: string, kept: string, share: number }[]} skipped
 * @property {{ fusion: string, node: string, replaced: string[] }[]} fusions
 * @property {{ fusion: string, node: string, reason: string }[]} near_misses
 */

/**
 * @template Row
 * @typedef {{ title: string, text: (row: Row) => string, value?: (row: Row) => number, whole?: boolean }} Column
 */

const COLOURS = ["#3b7dd8", "#e8833a", "#3aa76d", "#d1495b", "#8e6bc7", "#c9a227", "#2aa5b8", "#d77fb4"];
const OTHER_COLOUR = "#8a7968";
const SCRATCH_COLOUR = "#a8aeb6";
const ROW_HEIGHT = 36;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * A character that cannot be seen could still reorder the text around it.
 * @param {string} text
 */
const visible = (text) => text.replace(/\p{C}/gu, (letter) => `\\u{${letter.codePointAt(0)?.toString(16)}}`);

/** @type {Report} */
const report = JSON.parse(byId("report").textContent ?? "", (_, each) =>
  typeof each === "string" ? visible(each) : each,
);
const colours = new Map(report.operators.slice(0, COLOURS.length).map(({ op }, index) => [op, COLOURS[index]]));
const length = report.timeline.reduce((end, bar) => Math.max(end, bar.start + bar.seconds), 1e-9);

/** @param {number} amount */
const number = (amount) => amount.toLocaleString("en", { maximumSignificantDigits: 3 });

/** @type {(amount: number, units: string[], step: number) => string} */
const scaled = (amount, [unit, ...larger], step) =>
  amount >= 999.5 && larger.length > 0 ? scaled(amount / step, larger, step) : `${number(amount)} ${unit}`;

/** @param {number} seconds */
const duration = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"], 1000);
/** @param {number} bytes */
const size = (bytes) => scaled(bytes, ["B", "KiB", "MiB", "GiB"], 1024);
/** @type {(rate: number, share: number) => string} */
const rate = (rate, share) => (rate > 0 ? `${rate.toFixed(1)} (${Math.round(100 * share)}%)` : "");
/** @param {Step} step */
const shapes = (step) => `${step.inputs.join(", ")} → ${step.outputs.join(", ")}`;
/** @param {number} seconds */
const along = (seconds) => `${(100 * seconds) / length}%`;

/** @type {(parent: Element, tag: string, text?: string) => HTMLElement} */
function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

/** @type {(parent: Element, tag: string, attributes: Record<string, string | number>) => Element} */
function draw(parent, tag, attributes) {
  const shape = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, String(value));
  return shape;
}

/** @type {(chart: string, span: Span, attributes: Record<string, string | number>, describe: () => string) => void} */
function drawBar(chart, span, attributes, describe) {
  const bar = draw(byId(chart), "rect", { x: along(span.start), width: along(span.seconds), ...attributes });
  bar.addEventListener("pointerenter", () => (byId("details").textContent = describe()));
}

function showFacts() {
  document.title = `${report.model} - Ortolan profile`;
  byId("model").textContent = report.model;
  byId("inputs").textContent = report.inputs
    .map(({ name, type, shape, made_up }) => `${name} ${type}[${shape.join(", ")}]${made_up ? " (made up)" : ""}`)
    .join(", ");
  for (const [term, fact] of [
    [`Time, by the medians of ${report.runs} runs`, duration(report.seconds)],
    ["Steps", String(report.nodes.length)],
    ["Arena", size(report.arena_bytes)],
    ["Threads", `${report.threads}, ${report.isa}`],
    ["This machine's limits", `${number(report.limits.gflops)} GFLOP/s, ${number(report.limits.gb_per_second)} GB/s`],
  ]) {
    const entry = add(byId("facts"), "div");
    add(entry, "dt", term);
    add(entry, "dd", fact);
  }
  byId("truncated").hidden = !report.truncated;
}

function showTimeline() {
  const others = report.operators.length > colours.size ? [["others", OTHER_COLOUR]] : [];
  for (const [op, colour] of [...colours, ...others]) {
    const item = add(byId("legend"), "li");
    const swatch = add(item, "span");
    swatch.className = "swatch";
    swatch.style.background = colour;
    item.append(op);
  }
  const rows = report.timeline.reduce((most, bar) => Math.max(most, bar.depth + 1), 1);
  byId("timeline").setAttribute("height", String(rows * ROW_HEIGHT));
  for (const bar of report.timeline) {
    const step = report.nodes[bar.node];
    const place = { y: bar.depth * ROW_HEIGHT, height: ROW_HEIGHT - 2, fill: colours.get(step.op) ?? OTHER_COLOUR };
    const what = [step.op, step.kernel, step.provider, duration(bar.seconds)].filter(Boolean).join(" · ");
    drawBar("timeline", bar, place, () => `${step.node}\n${what}\n${shapes(step)}`);
  }
}

function showMemory() {
  byId("arena").textContent = `Arena: ${size(report.arena_bytes)}, with offset 0 at the bottom`;
  /** @param {number} bytes */
  const up = (bytes) => (100 * bytes) / Math.max(report.arena_bytes, 1);
  // Steps of the main graph are in order of time, and so are blocks. Each block takes the colour of its maker.
  const makers = report.timeline.filter((bar) => bar.depth === 0);
  let maker = 0;
  for (const block of report.blocks) {
    while (maker + 1 < makers.length && makers[maker + 1].start <= block.start) ++maker;
    const step = report.nodes[makers[maker].node];
    const fill = block.value ? (colours.get(step.op) ?? OTHER_COLOUR) : SCRATCH_COLOUR;
    const place = { y: `${100 - up(block.offset + block.bytes)}%`, height: `${up(block.bytes)}%`, fill };
    const what = `${size(block.bytes)} at offset ${size(block.offset)}, for ${duration(block.seconds)}`;
    drawBar("memory", block, place, () => `${block.value || "Scratch memory"}\n${what}\nMade by ${step.node}`);
  }
}

// Keeps the middle of the view where it is.
function zoom() {
  const viewport = byId("viewport");
  const middle = (viewport.scrollLeft + viewport.clientWidth / 2) / viewport.scrollWidth;
  byId("charts").style.width = `${100 * 2 ** /** @type {HTMLInputElement} */ (byId("zoom")).valueAsNumber}%`;
  viewport.scrollLeft = middle * viewport.scrollWidth - viewport.clientWidth / 2;

  const least = (length * 90) / Math.max(viewport.scrollWidth, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const tick = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const [unit, perSecond] = length < 1e-3 ? ["µs", 1e6] : length < 1 ? ["ms", 1e3] : ["s", 1];
  byId("axis").replaceChildren();
  for (let count = 0; count * tick < length; ++count) {
    const x = along(count * tick);
    draw(byId("axis"), "line", { x1: x, x2: x, y1: 0, y2: 20 });
    const label = `${Number((count * tick * perSecond).toPrecision(8))} ${unit}`;
    draw(byId("axis"), "text", { x, dx: 4, y: 14 }).textContent = label;
  }
}

/**
 * A click on a heading sorts by its column.
 * @template Row
 * @param {string} id
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 */
function showTable(id, columns, rows) {
  if (rows.length === 0) return void add(byId(id), "caption", "None.");
  const headings = add(add(byId(id), "thead"), "tr");
  const body = add(byId(id), "tbody");
  const lines = rows.map((row) => ({ row, element: add(body, "tr") }));
  for (const { title, text, value, whole } of columns) {
    const className = value ? "number" : whole ? "whole" : "words";
    for (const { row, element } of lines) add(element, "td", text(row)).className = className;
    const heading = add(headings, "th");
    heading.className = className;
    add(heading, "button", title).addEventListener("click", () => {
      const falls = heading.ariaSort ? heading.ariaSort === "ascending" : Boolean(value);
      for (const other of headings.children) other.ariaSort = null;
      heading.ariaSort = falls ? "descending" : "ascending";
      /** @type {(a: Row, b: Row) => number} */
      const compare = (a, b) => (value ? value(a) - value(b) : text(a).localeCompare(text(b), "en", { numeric: true }));
      lines.sort((a, b) => (falls ? compare(b.row, a.row) : compare(a.row, b.row)));
      for (const { element } of lines) body.append(element);
    });
  }
}

function showTables() {
  /** @type {Column<Rates>} */
  const op = { title: "Operator", text: (row) => row.op, whole: true };
  /** @type {Column<Rates>[]} */
  const rates = [
    { title: "Time", text: (row) => duration(row.seconds), value: (row) => row.seconds },
    { title: "Share", text: (row) => `${(100 * row.share).toFixed(1)}%`, value: (row) => row.share },
    { title: "GFLOP/s", text: (row) => rate(row.gflops, row.share_of_compute_limit), value: (row) => row.gflops },
    {
      title: "GB/s",
      text: (row) => rate(row.gb_per_second, row.share_of_memory_limit),
      value: (row) => row.gb_per_second,
    },
  ];
  /** @type {Column<{ nodes: number }>} */
  const count = { title: "Nodes", text: (row) => String(row.nodes), value: (row) => row.nodes };
  showTable("operators", [op, count, ...rates], report.operators);

  /** @type {Column<{ node: string }>} */
  const node = { title: "Node", text: (row) => row.node };
  /** @type {Column<Step>[]} */
  const particulars = [
    { title: "Kernel", text: (row) => row.kernel + (row.calls > 1 ? ` × ${row.calls}` : ""), whole: true },
    { title: "Shapes", text: shapes },
  ];
  const slowest = report.nodes.toSorted((a, b) => b.seconds - a.seconds);
  showTable("nodes", [node, op, ...particulars, ...rates], slowest);

  /** @type {Column<Report["skipped"][number]>[]} */
  const skips = [
    { title: "Skipped", text: (row) => row.what, whole: true },
    { title: "From this node on", text: (row) => row.node },
    { title: "Shapes", text: (row) => `${row.all} → ${row.kept}` },
    { title: "Rows", text: (row) => `${(100 * row.share).toFixed(0)}%`, value: (row) => row.share },
  ];
  showTable("skipped", skips, report.skipped);

  /** @type {Column<{ fusion: string }>} */
  const fusion = { title: "Fusion", text: (row) => row.fusion, whole: true };
  showTable("fusions", [fusion, node, { title: "Replaced", text: (row) => row.replaced.join(" ") }], report.fusions);
  showTable("near-misses", [fusion, node, { title: "Refused because", text: (row) => row.reason }], report.near_misses);
}

function filter() {
  const wanted = /** @type {HTMLInputElement} */ (byId("filter")).value.toLowerCase();
  for (const row of byId("nodes").querySelectorAll("tbody tr")) {
    row.toggleAttribute("hidden", !row.textContent?.toLowerCase().includes(wanted));
  }
}

showFacts();
showTimeline();
showMemory();
showTables();
zoom();
byId("zoom").addEventListener("input", zoom);
byId("filter").addEventListener("input", filter);
