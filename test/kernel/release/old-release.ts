import { execFile, spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import { expect } from "vitest";

/** Release 0.2.0. */
const COMMIT = "911bd58";
const ADDON = "node_modules/better-sqlite3/build/Release/better_sqlite3.node";

const run = promisify(execFile);

const sqliteOf = (folder: string) =>
  JSON.parse(fs.readFileSync(`${folder}/package.json`, "utf8")).dependencies["better-sqlite3"];

/** Builds the .deb of 0.2.0 into a folder, from git's history and with the dependencies that it locked. */
export async function buildOldRelease(folder: string) {
  if (spawnSync("git", ["cat-file", "-e", `${COMMIT}^{commit}`]).status !== 0)
    throw new Error(`This test needs commit ${COMMIT}. Use a clone with all of the history: git fetch --unshallow`);
  const cwd = fs.mkdtempSync(path.join(os.tmpdir(), "vgpuctl-old-source-"));
  try {
    await run("git", ["archive", `--output=${cwd}/source.tar`, COMMIT]);
    await run("tar", ["-xf", "source.tar"], { cwd });
    await run("npm", ["ci", "--include=dev", "--ignore-scripts", "--prefer-offline", "--no-audit"], { cwd });
    // Both packages carry this machine's Node, so the checkout's addon saves compiling SQLite again.
    expect(sqliteOf("."), `${COMMIT} borrows the checkout's addon, which must be its version`).toBe(sqliteOf(cwd));
    fs.cpSync(ADDON, `${cwd}/${ADDON}`, { dereference: true });
    await run("npm", ["run", "package", "--", "deb", "--fast", "--out", folder], { cwd });
  } finally {
    fs.rmSync(cwd, { recursive: true });
  }
}
