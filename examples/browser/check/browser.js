// Serves the example's folder on the loopback address, and opens its pages in a headless Chromium.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname } from "node:path";
import { chromium } from "playwright-core";

export const example = new URL("..", import.meta.url);
const TYPES = { ".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm" };

/** Calls `use` with a page that shows `path`. An exception in the page is a failure. */
export async function withPage(path, use) {
  const server = createServer(async (request, response) => {
    const { pathname } = new URL(request.url, "http://127.0.0.1");
    const body = await readFile(new URL(`.${pathname}`, example)).catch(() => null);
    response.writeHead(body ? 200 : 404, { "content-type": TYPES[extname(pathname)] ?? "application/octet-stream" });
    response.end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    const page = await browser.newPage({ viewport: { width: 570, height: 410 } });
    const failure = new Promise((_, reject) => page.on("pageerror", reject));
    await Promise.race([failure, page.goto(`http://127.0.0.1:${server.address().port}/${path}`).then(() => use(page))]);
  } finally {
    await browser.close();
    server.close();
  }
}

/** The largest difference between two lists, as a share of the largest expected value. It is NaN if they differ in length. */
export function difference(found, expected) {
  const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  return found.length === expected.length ? largest(expected.map((it, at) => it - found[at])) / largest(expected) : NaN;
}
