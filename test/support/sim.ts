import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { onTestFinished, vi } from "vitest";
import type { Host } from "../../src/host/host";
import { runCli } from "../../src/cli";
import { COMMANDS } from "../../src/cli/commands";
import { worldOf } from "../../src/main";
import { type InstalledCard, parseCardList } from "../../src/simulator/card-list";
import { Machine } from "../../src/simulator/machine";
import { type Result, Rig } from "./rig";

export const BINARY = path.resolve("dist/vgpuctl.js");

/** A folder that goes when the test ends. */
export function scratch() {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "vgpuctl-test-"));
  // A worker that a hook has left behind may still be writing there.
  onTestFinished(() => vi.waitFor(() => fs.rmSync(folder, { recursive: true, force: true }), 30_000));
  return folder;
}

export class SimRig extends Rig {
  readonly machine: Machine;
  /** Changes the host that commands see, to put faults in their way. */
  alter = (host: Host) => host;

  constructor(
    readonly root: string,
    slots: InstalledCard[],
  ) {
    super();
    this.machine = Machine.build(root, slots);
  }

  get guests() {
    return this.machine.guests;
  }

  path(file: string) {
    return this.root + file;
  }

  async host() {
    return this.alter(await worldOf(process.stdout, process.stderr, {}).hostAt(this.root));
  }

  /** Calls `before` ahead of each write to the kernel. If it throws, so does the write. */
  intercept(before: (file: string) => unknown) {
    this.alter = (real) => ({
      ...real,
      openKernel() {
        const kernel = real.openKernel();
        return {
          ...kernel,
          write: async (file, text, guards) => (await before(file), kernel.write(file, text, guards)),
        };
      },
    });
  }

  /** In this process, which is much quicker than `spawn`. */
  async vgpuctl(...args: string[]) {
    const result = { status: 0, stdout: "", stderr: "" };
    const stream = (name) => ({ write: (text) => (result[name] += text) });
    const world = worldOf(stream("stdout"), stream("stderr"), { VGPUCTL_ROOT: this.root, VGPUCTL_DEBUG: "1" });
    const status = await runCli(COMMANDS, args, {
      ...world,
      hostAt: async (root) => this.alter(await world.hostAt(root)),
    });
    return { ...result, status };
  }

  /** The built program, in a process of its own. */
  spawn(args: string[], { input = "", node = [] as string[], env = {} } = {}) {
    const child = spawn(process.execPath, [...node, BINARY, ...args], {
      env: { PATH: process.env.PATH, VGPUCTL_ROOT: this.root, ...env },
    });
    onTestFinished(() => void child.kill("SIGKILL"));
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"]) child[name].on("data", (data) => (output[name] += data));
    child.stdin.on("error", () => undefined).end(input);
    const done: Promise<Result> = once(child, "close").then(([status]) => ({ status, ...output }));
    return { child, output, done };
  }

  async write(file: string, text: string | Buffer) {
    this.machine.tree.put(file, text as string);
  }

  async read(file: string) {
    return this.machine.tree.text(file)!;
  }

  async linkName(file: string) {
    return this.machine.tree.linkName(file);
  }

  async remove(file: string) {
    this.machine.tree.erase(file);
  }

  async mdevs() {
    return this.machine.tree.list("/sys/bus/mdev/devices");
  }

  async createByHand(parent: string, type: string, uuid: string) {
    this.machine.write(`/sys/class/mdev_bus/${parent}/mdev_supported_types/${type}/create`, uuid);
  }

  async qemu(name: string, device: string) {
    const pid = this.guests.spawn(["qemu-system-x86_64", "-name", name], [device]);
    return async () => this.guests.kill(pid);
  }

  async define(name: string, ...devices: string[]) {
    this.guests.define(name, devices);
  }

  async undefine(name: string) {
    this.guests.undefine(name);
  }

  async virsh(...args: string[]) {
    return (await this.host()).run("virsh", args);
  }

  start(name: string) {
    return this.virsh("start", name);
  }

  async stop(name: string) {
    await this.virsh("destroy", name);
  }

  async enableVfs(address: string) {
    this.machine.setVfs(address, 32);
  }

  async reloadDriver() {
    this.machine.unloadDrivers();
    this.machine.loadDrivers();
  }
}

export async function demoHost(gpus: string | InstalledCard[], profiles: Record<string, object> = {}) {
  const host = new SimRig(scratch(), typeof gpus === "string" ? parseCardList(gpus) : gpus);
  await host.profiles(profiles);
  return host;
}
