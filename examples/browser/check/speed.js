// Times each model's plan and ONNX Runtime Web in one page, both on one thread and from a typed array to a typed array.
// They take turns, and the best round of each counts.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { difference, example, withPage } from "./browser.js";

async function measure({ name, sizes }) {
  const ROUNDS = 15, ROUND_MS = 100;
  const layers = await import("./built/module.js");
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  await layers.default();
  ort.env.wasm.numThreads = 1;
  const bytes = async (extension) => new Uint8Array(await (await fetch(`built/${name}.${extension}`)).arrayBuffer());
  const plan = new layers.Plan(await bytes("safetensors"), sizes);
  const session = await ort.InferenceSession.create(await bytes("onnx"), { executionProviders: ["wasm"] });
  const input = Float32Array.from({ length: sizes.reduce((a, b) => a * b) }, Math.random);
  const calls = [
    async () => plan.call(input),
    async () => (await session.run({ input: new ort.Tensor(input, sizes) })).output.data,
  ];
  const times = [Infinity, Infinity];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [side, call] of calls.entries()) {
      let count = 0;
      const start = performance.now();
      for (; performance.now() - start < ROUND_MS; count++) await call();
      times[side] = Math.min(times[side], (performance.now() - start) / count);
    }
  }
  const outputs = [[...(await calls[0]())], [...(await calls[1]())]];
  plan.free();
  await session.release();
  return { times, outputs };
}

await withPage("check/empty.html", async (page) => {
  console.log(`Chromium ${page.context().browser().version()}`);
  console.log("| model | Layers, ms | ONNX Runtime Web, ms | ratio |\n|---|---|---|---|");
  for (const model of JSON.parse(readFileSync(new URL("check/built/lists.json", example))).models) {
    const { times: [ours, theirs], outputs } = await page.evaluate(measure, model);
    assert(difference(...outputs) < 1e-4, `the outputs of ${model.name} differ`);
    console.log(`| ${model.name} | ${ours.toPrecision(3)} | ${theirs.toPrecision(3)} | ${(ours / theirs).toFixed(2)} |`);
  }
});
