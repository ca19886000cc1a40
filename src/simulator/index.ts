import { setTimeout as sleep } from "node:timers/promises";
import type { Files } from "../host/files";
import { DRIVER_TIMEOUT_MS, type Host, type Kernel, kernelError } from "../host/host";
import { ownsRoot } from "../host/real";
import { parseCardList } from "./card-list";
import { SimulatedContainer } from "./cuda/containers";
import { installCuda } from "./cuda/driver";
import { Machine } from "./machine";
import { runSimulated } from "./programs";

function simulatedKernel(machine: Machine, timeoutMs: number): Kernel {
  machine.repair();
  const held = new Set<string>();
  return {
    async write(file, text, guards = []) {
      const delay = /\/(create|current_vgpu_type)$/.test(file) && text !== "0" ? machine.fault("create_delay_ms") : 0;
      if (delay > 0) await sleep(Math.min(delay, timeoutMs));
      if (delay >= timeoutMs) throw kernelError("ETIMEDOUT");
      if (guards.some((node) => held.has(node) || machine.guests.holds(node))) throw kernelError("HELD");
      machine.write(file, text);
    },
    hold(node) {
      if (!machine.tree.exists(node)) throw kernelError("ENOENT");
      held.add(node);
      return () => held.delete(node);
    },
    close: () => undefined,
  };
}

/** The host under a root that `demo` made. Reads go through the same code as on a real one. */
export function simulatedHost(files: Files, timeoutMs = DRIVER_TIMEOUT_MS): Host {
  return {
    files,
    privileged: ownsRoot(files),
    openKernel: () => simulatedKernel(Machine.open(files.root), timeoutMs),
    run: (program, args, options) => runSimulated(Machine.open(files.root), program, args, options),
  };
}

export const demo = {
  build(root: string, gpus: string, driver: "vgpu" | "cuda" = "vgpu"): void {
    const slots = parseCardList(gpus, driver);
    if (driver === "vgpu") return void Machine.build(root, slots);
    const onCuda = slots.map((slot) => ({ ...slot, cuda: true }));
    installCuda(Machine.build(root, onCuda).tree);
  },
  createContainer: (root: string, name: string, devices: readonly string[]): SimulatedContainer =>
    new SimulatedContainer(Machine.open(root), name, devices),
  startVm(root: string, name: string, uuids: readonly string[]): void {
    const { guests } = Machine.open(root);
    guests.define(name, uuids);
    guests.start(name);
  },
};
