/* eslint-disable no-restricted-syntax -- Reading the solver's own code is the planner's only I/O. */
import fs from "node:fs";
import { createRequire } from "node:module";
import vm from "node:vm";
import type { Highs } from "highs";

// The hook compiles at once, where the loader's own way would wait for another thread.
const INSTANTIATE = `
  const instantiateWasm = (imports, done) => done(new WebAssembly.Instance(new WebAssembly.Module(wasm), imports));
  module.exports({ instantiateWasm }).then((highs) => (outcome.highs = highs), (error) => (outcome.error = error));`;

let loaded: Highs | undefined;

/**
 * HiGHS, loaded on first use. Its loader returns a promise, and the planner is synchronous. So the loader runs in a
 * context with a microtask queue of its own, which Node drains before `runInNewContext` returns.
 */
export function highs(): Highs {
  if (loaded) return loaded;
  // Optimising the solver takes V8 longer than our problems take to solve, and 80 MB. Its baseline code has to do.
  process.getBuiltinModule("node:v8").setFlagsFromString("--no-wasm-dynamic-tiering --no-wasm-tier-up");
  const { resolve } = createRequire(__filename);
  const wasm = fs.readFileSync(resolve("highs/runtime"));
  const outcome: { highs?: Highs; error?: unknown } = {};
  vm.runInNewContext(
    fs.readFileSync(resolve("highs"), "utf8") + INSTANTIATE,
    { module: {}, exports: {}, wasm, outcome, console, performance, TextDecoder },
    { filename: "highs.js", microtaskMode: "afterEvaluate" },
  );
  if (!outcome.highs) throw new Error(`HiGHS did not load: ${String(outcome.error)}`);
  return (loaded = outcome.highs);
}
