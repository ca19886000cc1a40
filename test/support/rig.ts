import { expect } from "vitest";
import { stringify } from "yaml";

export interface Result {
  status: number;
  stdout: string;
  stderr: string;
}

export const PROFILES = "/etc/vgpuctl/profiles";

/** A host to test on, simulated or in the lab. */
export abstract class Rig {
  abstract vgpuctl(...args: string[]): Promise<Result>;
  abstract write(file: string, text: string): Promise<void>;
  abstract read(file: string): Promise<string>;
  abstract linkName(file: string): Promise<string | null>;
  abstract remove(file: string): Promise<void>;
  /** The UUIDs in the kernel. */
  abstract mdevs(): Promise<string[]>;
  abstract createByHand(parent: string, type: string, uuid: string): Promise<void>;
  /** Starts a plain QEMU on a device, and returns the function that kills it. */
  abstract qemu(name: string, device: string): Promise<() => Promise<void>>;
  abstract define(name: string, ...devices: string[]): Promise<void>;
  abstract undefine(name: string): Promise<void>;
  abstract start(name: string): Promise<Result>;
  abstract stop(name: string): Promise<void>;
  abstract enableVfs(address: string): Promise<void>;
  abstract reloadDriver(): Promise<void>;

  /** Runs a command that must succeed, and returns its lines. */
  async ok(...args: string[]) {
    const result = await this.vgpuctl(...args);
    expect(result.status, `vgpuctl ${args.join(" ")}\n${result.stderr}`).toBe(0);
    return result.stdout.split("\n").filter(Boolean);
  }

  async json(...args: string[]) {
    return JSON.parse((await this.ok(...args, "--json")).join("\n"));
  }

  list(...args: string[]) {
    return this.json("list", ...args);
  }

  /** Replaces all profiles. */
  profiles(profiles: Record<string, object>) {
    const documents = Object.entries(profiles).map(([name, profile]) => stringify({ name, ...profile }));
    const file = `${PROFILES}/test.yaml`;
    return documents.length === 0 ? this.remove(file) : this.write(file, documents.join("---\n"));
  }

  config(config: object) {
    return this.write("/etc/vgpuctl/config.yaml", stringify(config));
  }

  async apply(profiles: Record<string, object>, ...flags: string[]) {
    await this.profiles(profiles);
    return this.json("apply", ...flags);
  }

  /** `free` of each type on a GPU, by the last word of its name. */
  async free(address: string) {
    const gpu = (await this.json("gpus")).find((each) => each.address === address);
    return Object.fromEntries(gpu.types.map(({ name, free }) => [name.split(" ").at(-1), free]));
  }

  failCreates(count: number) {
    return this.write("/sys/module/simgpu/parameters/create_failures", `${count}\n`);
  }
}

export const uuids = (devices) => devices.map(({ uuid }) => uuid).sort();

/** How many devices have each value of a field. */
export function tally(devices, field: string) {
  const counts = {};
  for (const device of devices) counts[device[field]] = (counts[device[field]] ?? 0) + 1;
  return counts;
}
