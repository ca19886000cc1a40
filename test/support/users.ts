import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { expect, onTestFinished } from "vitest";
import { cudaHost } from "./containers";
import { scratch } from "./sim";

export const SOON = { timeout: 60_000 };

/** Accounts that every Linux has. */
export const [ANN, BOB, OUTSIDER] = ["nobody", "daemon", "bin"];

const idOf = (flag: string, user: string) => execFileSync("id", [flag, user], { encoding: "utf8" }).trim();
export const groupOf = (user: string) => idOf("-gn", user);

/** A host for containers whose daemon runs, and real processes of real users. It needs root. */
export async function sharedServer(gpus: string, profiles: Record<string, object>, teams: object[]) {
  if (process.geteuid!() !== 0) throw new Error("This test needs root, to become other users.");
  const host = await cudaHost(gpus, profiles);
  const configure = (all: object[]) => host.config({ gpus: [{ match: "NVIDIA", containers: true }], teams: all });
  await configure(teams);
  fs.chmodSync(host.root, 0o755);
  // The checkout and its Node may be in root's home.
  const copy = scratch();
  fs.chmodSync(copy, 0o755);
  fs.cpSync("dist", `${copy}/dist`, { recursive: true });
  fs.copyFileSync(process.execPath, `${copy}/node`);

  async function startDaemon(...flags: string[]) {
    const daemon = host.spawn(["daemon", ...flags]);
    await expect.poll(() => daemon.output.stderr, SOON).toContain("Ready.");
    return daemon;
  }

  function as(user: string, args: string[], { input = "", env = {} } = {}) {
    const child = spawn(`${copy}/node`, [path.join(copy, "dist/vgpuctl.js"), ...args], {
      uid: Number(idOf("-u", user)),
      gid: Number(idOf("-g", user)),
      cwd: copy,
      env: { PATH: "/usr/bin:/bin", VGPUCTL_ROOT: host.root, ...env },
    });
    onTestFinished(() => void child.kill("SIGKILL"));
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"]) child[name].on("data", (data) => (output[name] += data));
    child.stdin.on("error", () => undefined).write(input);
    if (input) child.stdin.end();
    const done = once(child, "close").then(([status]) => ({ status, ...output }));
    return { child, output, done };
  }

  /** A command that holds its slice until `end`. */
  function job(user: string, profile: string, ...flags: string[]) {
    const started = as(user, ["run", profile, ...flags, "--", "sh", "-c", "echo up; exec cat"]);
    return {
      ...started,
      isUp: () => expect.poll(() => started.output.stdout, SOON).toBe("up\n"),
      isAt: (place: number) => expect.poll(() => started.output.stderr, SOON).toContain(`place ${place}`),
      end: () => (started.child.stdin.end(), started.done),
    };
  }

  const json = async (user: string, ...args: string[]) => JSON.parse((await as(user, [...args, "--json"]).done).stdout);

  /** The status and the body of an HTTP request that a user's process makes. */
  function fetchAs(user: string, url: string) {
    const script = "fetch(process.argv[1]).then(async (reply) => console.log(reply.status, await reply.text()))";
    const ids = { uid: Number(idOf("-u", user)), gid: Number(idOf("-g", user)) };
    return execFileSync(`${copy}/node`, ["-e", script, url], { ...ids, cwd: copy, env: {}, encoding: "utf8" });
  }

  return { host, configure, startDaemon, as, job, json, fetchAs };
}
