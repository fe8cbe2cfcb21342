import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createReadStream, mkdirSync, mkdtempSync, rmSync, statSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { after } from "node:test";
import puppeteer from "puppeteer-core";
import { MODELS, ROOT } from "../node/support.mjs";

export const HERE = join(ROOT, "tests/web");
export const DIST = join(ROOT, "bindings/web/dist");
export const TOOLS = join(HERE, "node_modules");

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript" };
const ISOLATION = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };

export const headersFor = (isolated) => (isolated ? ISOLATION : {});

/** Serves folders by the first part of the path, and lists what was asked for. "/" is an empty page. */
export async function serve(t, headers = {}, folders = {}) {
  const routes = { dist: DIST, models: MODELS, tests: HERE, ...folders };
  const asked = [];
  const server = createServer((request, response) => {
    const [, route, ...rest] = new URL(request.url, "http://localhost").pathname.split("/");
    asked.push(request.url);
    for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
    response.setHeader("Access-Control-Allow-Origin", "*");
    if (route === "") return response.setHeader("Content-Type", "text/html").end('<link rel="icon" href="data:,">');
    if (route === "broken")
      return response.writeHead(200, { "Content-Length": 1e6 }).write("x", () => response.destroy());
    const file = join(routes[route] ?? HERE, ...rest);
    const status = statSync(file, { throwIfNoEntry: false });
    if (!status?.isFile()) return response.writeHead(404).end();
    const type = TYPES[extname(file)] ?? "application/octet-stream";
    createReadStream(file).pipe(response.writeHead(200, { "Content-Type": type, "Content-Length": status.size }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, asked };
}

let browser;
after(async () => (await browser)?.close());

/** `page.warnings` has what it has warned of, and `page.requests` the URLs that it has asked for. */
export async function openPage(t, url) {
  browser ??= puppeteer.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--no-sandbox", "--disable-gpu", "--js-flags=--expose-gc"],
    protocolTimeout: 600_000,
  });
  const page = Object.assign(await (await browser).newPage(), { warnings: [], requests: [] });
  t.after(() => page.close());
  page.setDefaultTimeout(120_000);
  page.on("console", (message) => message.type() === "warn" && page.warnings.push(message.text()));
  page.on("request", (request) => page.requests.push(request.url()));
  await page.goto(url);
  return page;
}

/** A folder with the packed package under each of these names, and links to the tools. It has no addon. */
export function project(t, names, tools = []) {
  const folder = mkdtempSync(join(tmpdir(), "ortolan-web-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const pack = ["pack", "--silent", "--ignore-scripts", "--pack-destination", folder];
  const tarball = join(folder, execFileSync("npm", pack, { cwd: ROOT, encoding: "utf8" }).trim());
  for (const name of names) {
    const place = join(folder, "node_modules", name);
    mkdirSync(place, { recursive: true });
    execFileSync("tar", ["xf", tarball, "--strip-components=1", "--exclude=bindings/node/bin", "-C", place]);
  }
  for (const tool of tools) symlinkSync(join(ROOT, "node_modules", tool), join(folder, "node_modules", tool));
  return folder;
}
