import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

const run = (program, args, input = "") =>
  execFileSync(program, args, { input, stdio: ["pipe", "pipe", "inherit"] }).toString();

export const lab = (args, input) => run("test/lab/lab", args, input);

/** Packs the project, installs the package under a prefix, and puts that in the lab's /usr/local. */
export function installInLab() {
  const work = fs.mkdtempSync(path.join(os.tmpdir(), "vgpuctl-lab-"));
  // From a copy, because packing rebuilds dist/, which another suite may be using.
  fs.cpSync(".", `${work}/source`, {
    recursive: true,
    filter: (file) => !["node_modules", "dist", ".git"].includes(file),
  });
  fs.symlinkSync(path.resolve("node_modules"), `${work}/source/node_modules`);
  const tarball = run("npm", ["pack", "--silent", "--pack-destination", work, `${work}/source`]).trim();
  run("npm", [
    "install",
    "--silent",
    "--global",
    "--ignore-scripts",
    "--prefix",
    `${work}/prefix`,
    `${work}/${tarball}`,
  ]);
  // The lab has no compiler, and runs this machine's Node, so the checkout's addon fits. test:install builds its own.
  const addon = "node_modules/better-sqlite3/build/Release/better_sqlite3.node";
  const installed = `${work}/prefix/lib/node_modules/vgpuctl`;
  fs.rmSync(`${installed}/node_modules/better-sqlite3/deps`, { recursive: true });
  fs.cpSync(addon, `${installed}/${addon}`);
  lab(["push", `${work}/prefix`, "/usr/local"]);
  lab(["run", "sync"]);
  fs.rmSync(work, { recursive: true });
}
