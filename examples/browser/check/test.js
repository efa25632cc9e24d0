// Usage: node test.js NATIVE [SCREENSHOT], where NATIVE is the program that native.rs gives.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { brotliCompressSync, gzipSync } from "node:zlib";
import { difference, example, withPage } from "./browser.js";

const [native, screenshot] = process.argv.slice(2);
const TOLERANCE = 1e-4;

// Each digit in common hands, as SVG paths 100 high. A comma lifts the pen.
const HANDS = [
  ["M30 0C-10 0-10 100 30 100S70 0 30 0", "M40 2C-15 0-15 100 40 100S100 0 30 8"],
  ["M30 0V100", "M8 25L32 0V100", "M10 20L30 0V100, M5 100H55"],
  ["M3 22C10-12 75-5 50 42L0 100H62", "M5 15C40-25 85 35 25 92C-15 115-5 45 62 100"],
  ["M3 12C50-22 85 38 22 47C95 50 55 125 0 88", "M3 0H55L22 40C85 40 65 125 0 90"],
  ["M10 0L0 58H65, M48 5V100", "M45 0L0 68H68, M45 0V100"],
  ["M58 0H10L5 45C80 15 75 128 0 90", "M10 0L6 42C78 25 70 120 2 92, M10 2L62 0"],
  ["M48 0C-15 20-10 105 32 100C75 95 62 25 3 65", "M35 0C5 30-12 95 28 100C70 100 70 40 10 65"],
  ["M0 0H60L22 100", "M0 2H58L25 100, M15 52H65"],
  ["M52 12C30-18-30 20 30 48S30 102 28 100S-20 75 30 48S55 20 52 12", "M30 0C0 0 0 46 30 46S60 0 30 0, M30 46C-8 46-8 100 30 100S68 46 30 46"],
  ["M55 12C0-35-25 80 55 35V10C65 80 45 115 5 92", "M55 10C5-30-30 80 54 36L56 8L50 100"],
];
// Where and how a digit is drawn on the pad: left, top, scale across, scale down and slant.
const PLACES = [[80, 35, 2.1, 2.1, 0], [15, 170, 0.8, 0.9, 0], [150, 20, 1.3, 2.3, -0.3], [40, 80, 2.6, 1.6, 0.15]];

async function draw(page, hand, [left, top, across, down, slant]) {
  await page.click("#clear");
  const pad = await page.locator("#pad").boundingBox();
  for (const stroke of hand.split(",")) {
    const points = await page.evaluate((d) => {
      const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
      path.setAttribute("d", d);
      const points = Array.from({ length: 25 }, (_, at) => path.getPointAtLength((path.getTotalLength() * at) / 24));
      return points.map(({ x, y }) => [x, y]);
    }, stroke);
    for (const [at, [x, y]] of points.entries()) {
      await page.mouse.move(pad.x + left + x * across + slant * y * down, pad.y + top + y * down);
      if (at === 0) await page.mouse.down();
    }
    await page.mouse.up();
  }
}

/** The scores that the page shows, once they are known to be the native ones for the pixels that it shows. */
async function scoresOn(page) {
  const { scores, pixels } = await page.evaluate(() => ({
    scores: [...document.querySelectorAll("#scores meter")].map((meter) => meter.value),
    pixels: [...document.getElementById("seen").getContext("2d").getImageData(0, 0, 8, 8).data]
      .filter((_, at) => at % 4 === 3)
      .map((alpha) => String(Math.round((alpha * 16) / 255) / 16)),
  }));
  const off = difference(scores, JSON.parse(execFileSync(native, pixels)));
  assert(off < TOLERANCE, `the page's scores are off by ${off}`);
  return scores;
}

await withPage("page/index.html", async (page) => {
  await page.waitForSelector("#scores meter");
  const misread = [];
  for (const [digit, hands] of HANDS.entries()) {
    for (const [hand, place] of hands.flatMap((hand) => PLACES.map((place) => [hand, place]))) {
      await draw(page, hand, place);
      const scores = await scoresOn(page), answer = await page.textContent("#answer");
      if (answer !== `That is ${digit}.` || scores[digit] !== Math.max(...scores)) misread.push(`${hand} at ${place}: ${answer}`);
    }
  }
  console.log(`${HANDS.flat().length * PLACES.length} drawings have the native scores, and ${misread.length} are misread`);
  // The trained weights differ between processors, and a few of these drawings are close to another digit.
  assert(misread.length <= 4, misread.join("\n"));
  // Drawings with no height, or no size at all, have scores too.
  for (const hand of ["M0 50H60", "M30 50h0"]) {
    await draw(page, hand, PLACES[0]);
    await scoresOn(page);
  }
  await draw(page, HANDS[3][0], PLACES[0]);
  if (screenshot) await page.screenshot({ path: screenshot });
});

await withPage("check/empty.html", async (page) => {
  const { cases } = JSON.parse(readFileSync(new URL("check/built/lists.json", example)));
  await page.evaluate(async () => (globalThis.layers = await import("./built/module.js")).default().then(() => {}));
  for (const [index, { name, expected }] of cases.entries()) {
    const off = difference(await page.evaluate((index) => [...layers.run(index)], index), expected);
    console.log(`${name}: off by ${off.toExponential(0)}`);
    assert(off < TOLERANCE);
  }
  for (const message of await page.evaluate(() => layers.refusals())) {
    console.log(`refused: ${message}`);
    assert(message);
  }
});

const module = readFileSync(new URL("page/built/digits_bg.wasm", example));
const [brotli, gzip] = [brotliCompressSync(module).length, gzipSync(module, { level: 9 }).length];
console.log(`the page's module, with its model, is ${brotli} bytes with Brotli and ${gzip} with gzip`);
assert(brotli < 1e6);
