// Cargo's runner for a test binary of wasm32-unknown-unknown. That cannot print, so a failure is a trap, whose
// stack names the test.
import { readFileSync } from "node:fs";

Error.stackTraceLimit = 40;
const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]));
process.exitCode = instance.exports.main();
