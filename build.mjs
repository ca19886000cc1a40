// Bundles the program into dist/, which loads in a fraction of the time that node_modules takes.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import vm from "node:vm";
import { build } from "esbuild";

const source = fs
  .readdirSync("src", { recursive: true })
  .filter((file) => file.endsWith(".ts"))
  .map((file) => fs.readFileSync(`src/${file}`, "utf8"))
  .join("\n");
const zodNames = [...new Set(source.match(/(?<=\bz\.)([a-z]\w*(?=\()|NEVER)/g))];

// Each library gets a file of its own, so that Node does not even scan it for a command that does not use it.
const LIBRARIES = {
  yargs: "{ default }",
  "string-width": "{ default }",
  yaml: "*",
  chokidar: "{ watch }",
  "prom-client": "{ Counter, Gauge, Histogram, Registry }",
  "csv-parse/sync": "{ parse, CsvError }",
  "csv-stringify/sync": "{ stringify }",
  zod: `{ ${zodNames.join()} }`,
  "@xmldom/xmldom": "{ DOMParser, XMLSerializer }",
  "@kubernetes/client-node": "{ KubeConfig }",
  "@grpc/grpc-js": "{ Server, ServerCredentials }",
  protobufjs: "{ parse }",
};
// The client's index brings in every API of Kubernetes, and only its credentials are used.
const ENTRIES = { "@kubernetes/client-node": "@kubernetes/client-node/dist/config.js" };
const fileOf = (library) => `lib/${library.replace(/^@|\/.*/g, "")}.js`;

const bundle = (options) =>
  build({ bundle: true, minify: true, metafile: true, platform: "node", target: "node20.19", ...options });

const librariesApart = {
  name: "libraries apart",
  setup: ({ onResolve }) =>
    onResolve({ filter: /^[^.]/ }, ({ path }) =>
      path in LIBRARIES ? { path: `./${fileOf(path)}`, external: true } : null,
    ),
};

// Only the addon comes from the installed better-sqlite3, which is why package.json pins its version.
const addonByPath = {
  name: "addon by path",
  setup: ({ onLoad }) =>
    onLoad({ filter: /node_modules.bindings.bindings\.js$/ }, () => ({
      contents: 'module.exports = () => require("better-sqlite3/build/Release/better_sqlite3.node")',
    })),
};

// Making xmldom's table of HTML entities takes longer than reading a domain, and XML has no use for it.
const noHtmlEntities = {
  name: "no HTML entities",
  setup: ({ onLoad }) =>
    onLoad({ filter: /xmldom.lib.entities\.js$/ }, ({ path }) => ({
      contents: fs.readFileSync(path, "utf8").replace(/HTML_ENTITIES = freeze\(\{.*?\n\}\)/s, "HTML_ENTITIES = {}"),
    })),
};

fs.rmSync("dist", { recursive: true, force: true });
const results = await Promise.all([
  bundle({
    entryPoints: ["src/bin.ts"],
    outfile: "dist/program.js",
    external: ["*.node"],
    plugins: [librariesApart, addonByPath],
    supported: { "dynamic-import": false },
  }),
  ...Object.entries(LIBRARIES).map(([library, names]) =>
    bundle({
      stdin: { contents: `export ${names} from "${ENTRIES[library] ?? library}"`, resolveDir: "." },
      outfile: `dist/${fileOf(library)}`,
      plugins: [noHtmlEntities],
      // yargs asks for its own URL, which a CommonJS bundle has not got.
      define: { "import.meta.url": "__url" },
      banner: { js: `"use strict"; const __url = require("node:url").pathToFileURL(__filename).href;` },
    }),
  ),
]);

// src/launcher.ts expects each bundle to be one function, in ASCII, with its compiled code beside it.
for (const file of results.flatMap(({ metafile }) => Object.keys(metafile.outputs))) {
  const ascii = fs
    .readFileSync(file, "utf8")
    .replace(/[\u0080-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
  const code = `(function (exports, require, module, __filename, __dirname) {${ascii}\n})`;
  fs.writeFileSync(file, code);
  fs.writeFileSync(`${file}.code`, new vm.Script(code).createCachedData());
}
await bundle({ entryPoints: ["src/launcher.ts"], outfile: "dist/vgpuctl.js", banner: { js: "#!/usr/bin/env node" } });
fs.chmodSync("dist/vgpuctl.js", 0o755);

// A rehearsal, in which the launcher adds what each command compiles. A step that fails only leaves its code out.
const root = fs.mkdtempSync(`${os.tmpdir()}/vgpuctl-build-`);
const env = { VGPUCTL_BUILDING: "1", VGPUCTL_ROOT: root, PATH: process.env.PATH };
const rehearse = (args, input) => spawnSync(process.execPath, ["dist/vgpuctl.js", ...args], { env, input });
const domain = `${root}/etc/libvirt/qemu/vm.xml`;
rehearse(["demo", root, "--gpus", "T4,L40S"]);
fs.mkdirSync(`${root}/etc/libvirt/qemu`, { recursive: true });
fs.writeFileSync(domain, "<domain><name>vm</name></domain>");
fs.writeFileSync(
  `${root}/etc/vgpuctl/profiles/a.yaml`,
  "name: a\ntype: [T4-2Q]\ncount: 2\n---\nname: b\ntype: T4-2Q\n---\nname: c\ntype: L40S-2Q\ncount: 1\n",
);
for (const line of ["apply", "attach vm b", "hook qemu vm prepare", "list --json", "hook qemu vm release"]) {
  rehearse(line.split(" "), fs.readFileSync(domain));
}
fs.rmSync(root, { recursive: true });

const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
const packages = new Set(inputs.flatMap((file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []));
const notices = [...packages].sort().map((folder) => {
  const { name, version, license } = JSON.parse(fs.readFileSync(`${folder}/package.json`, "utf8"));
  const file = fs.readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
  return `${name} ${version} (${license})\n\n${file ? fs.readFileSync(`${folder}/${file}`, "utf8").trim() : ""}\n`;
});
fs.writeFileSync("dist/THIRD-PARTY-LICENSES.txt", notices.join(`\n${"-".repeat(80)}\n`));
