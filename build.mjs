// Bundles the program into dist/, which loads in a fraction of the time that node_modules takes. What the source
// imports with import() gets a file of its own, so that Node does not even scan it for a command that does not use it.
// usage: node build.mjs [FOLDER]
import fs from "node:fs";
import { build } from "rolldown";

const DIST = process.argv[2] ?? "dist";

const bundle = (input, { output, ...options } = {}) =>
  build({
    input,
    platform: "node",
    transform: { target: "node20.19" },
    // Only the addon comes from the installed better-sqlite3, which is why package.json pins its version.
    external: [/\.node$/, "bindings", "koffi", "./program.js"],
    // The client's index brings in every API of Kubernetes, and only its credentials are used.
    resolve: { alias: { "@kubernetes/client-node": "@kubernetes/client-node/dist/config.js" } },
    ...options,
    output: { dir: DIST, format: "cjs", strict: true, minify: true, dynamicImportInCjs: false, ...output },
  });

fs.rmSync(DIST, { recursive: true, force: true });
const results = await Promise.all([
  bundle({ program: "src/bin.ts" }),
  bundle({ vgpuctl: "src/launcher.ts" }, { output: { postBanner: "#!/usr/bin/env node" } }),
  bundle("src/vendors/nvidia/fabric-child.ts"),
  bundle("src/vendors/nvidia/cuda-child.ts"),
  bundle(
    { live: "src/browser/index.ts" },
    { platform: "browser", transform: { target: "es2022" }, output: { format: "iife" } },
  ),
]);
fs.chmodSync(`${DIST}/vgpuctl.js`, 0o755);

const inputs = results.flatMap(({ output }) => output.flatMap(({ moduleIds }) => moduleIds));
const packages = new Set(inputs.flatMap((file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []));
// These are installed beside the program, not bundled.
for (const name of ["highs", "koffi"]) packages.add(`node_modules/${name}`);
const notices = [...packages].map((folder) => {
  const { name, version, license } = JSON.parse(fs.readFileSync(`${folder}/package.json`, "utf8"));
  const file = fs.readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
  return `${name} ${version} (${license})\n\n${file ? fs.readFileSync(`${folder}/${file}`, "utf8").trim() : ""}\n`;
});
// It is compiled into koffi's addon.
const addonApi = fs.readFileSync("node_modules/koffi/vendor/node-addon-api/LICENSE.md", "utf8");
notices.push(`node-addon-api (MIT)\n\n${addonApi.trim()}\n`);
fs.writeFileSync(`${DIST}/THIRD-PARTY-LICENSES.txt`, notices.sort().join(`\n${"-".repeat(80)}\n`));
