import fs from "node:fs";
import path from "node:path";
import vm from "node:vm";

// dist/vgpuctl.js. It runs the bundles beside it with the code that V8 compiled for the common commands at build time.
// Another version of V8 ignores that code, and compiles as usual.

const loaded = new Map<string, { exports: unknown }>();

function load(name: string): unknown {
  // eslint-disable-next-line @typescript-eslint/no-require-imports
  if (!name.startsWith("./")) return require(name);
  let bundle = loaded.get(name);
  if (!bundle) {
    loaded.set(name, (bundle = { exports: {} }));
    const filename = path.join(__dirname, name);
    const script = new vm.Script(fs.readFileSync(filename, "latin1"), {
      filename,
      cachedData: fs.readFileSync(`${filename}.code`),
    });
    if (process.env.VGPUCTL_BUILDING)
      process.on("exit", () => fs.writeFileSync(`${filename}.code`, script.createCachedData()));
    const run = script.runInThisContext() as (...args: unknown[]) => void;
    run(bundle.exports, load, bundle, filename, path.dirname(filename));
  }
  return bundle.exports;
}

load("./program.js");
