import path from "node:path";
import { childProcess } from "./programs";

/** A file that ships with vgpuctl. This module is one folder deep in the bundle, and two in the source. */
export function packageFile(name: string): string {
  return path.join(__dirname, path.basename(__dirname) === "dist" ? ".." : "../..", name);
}

/** The command line that runs this vgpuctl on a root. It names Node, because the SQLite addon is built for one. */
export function selfCommand(root: string): [string, ...string[]] {
  return [process.execPath, packageFile("dist/vgpuctl.js"), ...(root === "/" ? [] : ["--root", root])];
}

/** Starts vgpuctl in a process that outlives this one, and that shares none of its descriptors. */
export function inBackground(root: string, args: readonly string[], input = ""): void {
  const [node, ...rest] = selfCommand(root);
  const child = childProcess().spawn(node, [...rest, ...args], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
    cwd: "/",
  });
  for (const emitter of [child, child.stdin]) emitter.on("error", () => undefined);
  child.stdin.end(input);
  child.unref();
}
