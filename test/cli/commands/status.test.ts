import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { runCli } from "../../../src/cli";
import { COMMANDS } from "../../../src/cli/commands";
import { lock } from "../../../src/host/lock";
import { worldOf } from "../../../src/main";
import { Failure } from "../../../src/model/errors";
import { cudaHost } from "../../support/containers";
import { FIRST } from "../../support/nvidia";
import { demoHost } from "../../support/sim";

async function installed(gpus: string, profiles: Record<string, object> = {}) {
  const host = await demoHost(gpus, profiles);
  await host.ok("install");
  return host;
}

test("the README shows status as it prints", async () => {
  const host = await installed("T4x2,A10", {
    desktop: { type: "T4-2Q", count: 11 },
    cad: { type: "A10-8Q", count: 2, vms: ["cad-*"] },
  });
  for (const vm of ["cad-1", "cad-2", "cad-3"]) await host.define(vm);
  await host.vgpuctl("apply");
  const { status, stdout } = await host.vgpuctl("status");
  expect(status).toBe(0);
  expect(fs.readFileSync("README.md", "utf8")).toContain(`$ sudo vgpuctl status\n${stdout}\`\`\``);
});

test("a sound host has no findings, and its GPUs are those of gpus", async () => {
  const host = await installed("T4");
  expect(await host.json("status")).toEqual({ gpus: await host.json("gpus"), findings: [], teams: [], waiting: [] });
  expect((await host.ok("status")).at(-1)).toBe("Nothing is wrong.");
});

test("eight GPUs and many faults fit one screen, and the rest is counted", async () => {
  const host = await installed("T4x8");
  for (let index = 0; index < 10; index++) await host.write(`/etc/vgpuctl/profiles/${index}.yaml`, "[");
  const lines = (await host.vgpuctl("status")).stdout.trimEnd().split("\n");
  expect(lines.length).toBeLessThan(24);
  expect(lines.at(-1)).toBe("... and 4 more findings. See: vgpuctl doctor");
  expect((await host.json("status")).findings).toHaveLength(10);
});

test("on a terminal of 80 by 24 nothing wraps or scrolls, and a command stays whole", async () => {
  const host = await cudaHost("H100x7,RTX4090");
  await host.ok("install");
  await host.ok("drain", "--all");
  for (let index = 0; index < 10; index++) await host.write(`/etc/vgpuctl/profiles/${index}.yaml`, "[");
  await host.remove("/etc/udev");
  let shown = "";
  const screen = { isTTY: true, columns: 80, write: (text: string) => (shown += text) };
  await runCli(COMMANDS, ["status"], worldOf(screen, screen, { VGPUCTL_ROOT: host.root, NO_COLOR: "1" }));
  const lines = shown.trimEnd().split("\n");
  // A path is never broken, and the simulated host's may be of any length.
  expect(lines.filter((line) => line.replace(host.root, "").length > 80)).toEqual([]);
  expect(lines.length).toBeLessThan(24);
  expect(shown).toContain("Fix: vgpuctl install\n");
});

test("it answers while another command has the lock, and gives no program long", async () => {
  const host = await installed("T4", { desk: { type: "T4-2Q" } });
  await host.define("vm");
  await host.ok("set", "vm", "desk");
  await host.start("vm");
  onTestFinished(await lock((await host.host()).files));
  const limits: unknown[] = [];
  host.alter = (real) => ({ ...real, run: (...call) => (limits.push(call[2]?.timeoutMs), real.run(...call)) });
  await host.ok("status");
  expect(new Set(limits)).toEqual(new Set([1000]));
});

test("it passes over a driver that is slow, and does not close its GPU to other commands", async () => {
  const host = await installed("T4x2");
  const types = `/sys/class/mdev_bus/${FIRST}/mdev_supported_types`;
  const files = host.machine.tree.list(types).map((id) => host.path(`${types}/${id}/available_instances`));
  for (const file of files) fs.rmSync(file);
  execFileSync("mkfifo", files);
  // Any command that waited would outlast the test.
  host.alter = (real) => ({ ...real, driverTimeoutMs: 3_600_000 });
  const { findings } = await host.json("status");
  expect(findings).toContainEqual(
    expect.objectContaining({ severity: "fault", subject: expect.stringContaining(FIRST) }),
  );
  expect(host.machine.tree.list("/run/vgpuctl/readers")).toEqual([]);
});

test("programs that overrun their time on a host for containers are a finding, and no failure", async () => {
  const host = await cudaHost("T4");
  await host.ok("install");
  host.machine.boot();
  const late = (program: string) => Promise.reject(new Failure("failed", `${program} did not finish within 1 s.`));
  host.alter = (real) => ({ ...real, run: late });
  expect(JSON.stringify((await host.json("status")).findings)).toContain("did not finish");
});
