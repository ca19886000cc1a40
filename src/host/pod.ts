import fs from "node:fs";
import type { Files } from "./files";
import { type Host, PATHS } from "./host";
import { resolveInRoot } from "./links";
import { packageFile, selfCommand } from "./package";
import { hostPid } from "./pod-paths";
import { THIS_MACHINE } from "./processes";

// In a pod, vgpuctl shares the host's kernel and its own folders, but has the programs and the /dev of its image.

/** The path by which this process reaches a file of the host itself, and not that of its image. */
export function pathOnHost(files: Files, file: string): string {
  if (hostPid() === null) return files.path(file);
  const root = `/proc/${hostPid()}/root`;
  return root + (resolveInRoot(root, files.path(file)) ?? files.path(file));
}

export const statOnHost = (files: Files, file: string): fs.Stats | null => THIS_MACHINE.stat(pathOnHost(files, file));

/** The command line that runs one of the host's own programs, in the host's namespaces. */
export function commandOnHost(program: string, args: readonly string[]): [string, readonly string[]] {
  const pid = hostPid();
  return pid === null ? [program, args] : ["nsenter", ["--target", pid, "--all", "--", program, ...args]];
}

/** The same host, running its own programs and never an image's. */
export const withOwnPrograms = (host: Host): Host => ({
  ...host,
  run: (program, args, options) => host.run(program, args, { ...options, onHost: true }),
});

const COPIES = `${PATHS.stateFolder}/hook`;
const ADDON = "better-sqlite3/build/Release/better_sqlite3.node";

let version: string | undefined;

/** Copies Node and the program to a folder that the host shares, unless they are there, and returns that folder. */
function copyToHost(files: Files): string {
  version ??= process
    .getBuiltinModule("node:crypto")
    .createHash("sha256")
    .update(process.version)
    .update(fs.readFileSync(packageFile("dist/program.js")))
    .digest("hex")
    .slice(0, 16);
  const folder = files.path(`${COPIES}/${version}`);
  if (fs.existsSync(folder)) return folder;
  // Another version's copy, or half of one.
  fs.rmSync(files.path(COPIES), { recursive: true, force: true });
  const draft = `${COPIES}/draft`;
  const parts = {
    node: process.execPath,
    "package.json": packageFile("package.json"),
    dist: packageFile("dist"),
    [`node_modules/${ADDON}`]: require.resolve(ADDON),
  };
  for (const [name, source] of Object.entries(parts))
    fs.cpSync(source, files.path(`${draft}/${name}`), { recursive: true, dereference: true });
  for (const name of fs.readdirSync(files.path(draft), { recursive: true, encoding: "utf8" }))
    files.flush(`${draft}/${name}`);
  fs.renameSync(files.path(draft), folder);
  return folder;
}

/** The command line by which a program of the host runs this vgpuctl. In a pod, call it only under the host lock. */
export function selfCommandOnHost(files: Files): [string, ...string[]] {
  const own = selfCommand(files.root);
  if (hostPid() === null) return own;
  const folder = copyToHost(files);
  return [`${folder}/node`, `${folder}/dist/vgpuctl.js`, ...own.slice(2)];
}
