/** What nearly every hook of a VM loads. */
const NEEDED = ["node:child_process", "node:perf_hooks", "node:zlib"];

/**
 * A hook ends before V8's optimizer pays off, and with thousands of VMs it would take a quarter of the hook's CPU time.
 * Once a V8 flag is set, Node discards the compiled code of its own modules. So those are loaded first, and the flag
 * is not given on the command line.
 */
export function stopOptimizing(): void {
  for (const name of NEEDED) process.getBuiltinModule(name);
  process.getBuiltinModule("node:v8").setFlagsFromString("--no-opt");
}
