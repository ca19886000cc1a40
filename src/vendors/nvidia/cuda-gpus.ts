import { enableDmem } from "../../host/containers";
import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { nvidiaInformation } from "../../host/pci";
import { statOnHost } from "../../host/pod";
import { Failure, messageOf, rethrowIfBug } from "../../model/errors";
import { asClause } from "../../model/text";
import { listInstances, listPlacements } from "./mig";
import { change, query, unlessEmpty } from "./smi";
import { field, type GpuInstance, type Shape } from "./smi-output";

// GPUs on NVIDIA's ordinary driver, the one that CUDA needs.

const NVIDIA_PROC = "/proc/driver/nvidia";

/** Such as `580.178.04`. Null while the driver is not loaded. */
export const driverVersion = (files: Files): string | null =>
  /\b\d{3,}\.\d+(\.\d+)?\b/.exec(files.text(`${NVIDIA_PROC}/version`) ?? "")?.[0] ?? null;

/** The number of a GPU's node, which is not its index. */
export function minorOf(files: Files, address: string): number {
  const file = `${NVIDIA_PROC}/gpus/${address}/information`;
  const minor = nvidiaInformation(files, address, "Device Minor") ?? "";
  if (!/^\d{1,3}$/.test(minor)) throw new Failure("failed", `${file} names no device minor`);
  return Number(minor);
}

export interface CudaGpu {
  readonly uuid: string;
  /** 0 on a GPU that shares the host's memory, as a GB10 does. */
  readonly totalMiB: number;
  /** What the driver keeps for itself. */
  readonly reservedMiB: number;
  /** Null on a GPU that has no MIG. */
  readonly migOn: boolean | null;
}

const OLDEST_DRIVER = 470;
/** An older driver has no `memory.reserved`, and leaves what it reserves out of `memory.total`. */
const FIRST_WITH_RESERVED = 510;

const MEMORY = /^(?:(\d+)(?:, *(\d+))?|\[N\/A\], *\[N\/A\])$/;

export function parseCudaGpu(text: string): CudaGpu | null {
  const [, uuid, memory = "", mig] = /^(GPU-[\da-f-]+), *\S+, *(.*), *(\S.*?)\s*$/im.exec(text) ?? [];
  const [sizes, total = 0, reserved = 0] = MEMORY.exec(memory) ?? [];
  if (!uuid || !sizes) return null;
  // An error in place of the mode, such as [GPU requires reset], does not mean that the GPU has no MIG.
  if (!/^(Enabled|Disabled|\[?(N\/A|Not Supported)\]?)$/.test(mig ?? "")) return null;
  const migOn = mig === "Enabled" ? true : mig === "Disabled" ? false : null;
  return { uuid, totalMiB: Number(total), reservedMiB: Number(reserved), migOn };
}

export async function cudaGpu(host: Host, address: string): Promise<CudaGpu> {
  const ask = (memory: string): Promise<CudaGpu> => {
    const fields = `--query-gpu=uuid,pci.bus_id,${memory},mig.mode.current`;
    return query(host, [fields, "--format=csv,noheader,nounits", "-i", address], parseCudaGpu);
  };
  const version = driverVersion(host.files) ?? "";
  if (!(parseInt(version) < FIRST_WITH_RESERVED)) return ask("memory.total,memory.reserved");
  if (parseInt(version) < OLDEST_DRIVER)
    throw new Failure("failed", `driver ${version} is too old for slices, so upgrade it to ${OLDEST_DRIVER} or later`);
  return ask("memory.total").catch((error: unknown) => {
    rethrowIfBug(error);
    const upgrade = `this is driver ${version}, so try an upgrade to ${FIRST_WITH_RESERVED} or later`;
    throw new Failure("failed", `${asClause(messageOf(error))} (${upgrade})`);
  });
}

export async function setMigMode(host: Host, address: string, on: boolean): Promise<void> {
  if ((await cudaGpu(host, address)).migOn === on) return;
  const said = await change(host, ["-i", address, "-mig", on ? "1" : "0"]);
  if ((await cudaGpu(host, address)).migOn !== on) throw new Failure("failed", said);
}

export interface MigProfile {
  readonly id: number;
  /** Such as `1g.10gb`. */
  readonly name: string;
  /** The number before its `g`: how many of the GPU's compute slices it has. */
  readonly units: number;
  readonly memoryMiB: number;
  readonly max: number;
  readonly shape: Shape;
}

/** `mig -lgip`, without the variants that differ only in their media or graphics engines. */
export function parseMigProfiles(text: string): Omit<MigProfile, "shape">[] {
  const rows = text.matchAll(/^\| +\d+ +MIG ((\d+)g\.\d+gb) +(\d+) +\d+\/(\d+) +(\d+(?:\.\d+)?) /gm);
  return [...rows].map(([, name = "", units, id, max, gib]) => ({
    id: Number(id),
    name,
    units: Number(units),
    memoryMiB: Math.floor(Number(gib) * 1024),
    max: Number(max),
  }));
}

export async function migProfiles(host: Host, address: string): Promise<MigProfile[]> {
  const profiles = await query(host, ["mig", "-i", address, "-lgip"], unlessEmpty(parseMigProfiles));
  const shapes = await listPlacements(host, address);
  return profiles.flatMap((profile) => {
    const shape = shapes.get(profile.id);
    return shape ? { ...profile, shape } : [];
  });
}

/** A GPU instance, with its compute instance if it has one. */
export interface MigInstance extends GpuInstance {
  readonly device: { readonly computeId: number; readonly uuid: string } | null;
}

/** `-L`: the UUIDs of one GPU's MIG devices, by their index. Null if the GPU is not listed. */
export function parseMigUuids(text: string, gpuUuid: string): Map<number, string> | null {
  const block = text.split(/^(?=GPU \d+:)/m).find((each) => each.includes(`(UUID: ${gpuUuid})`));
  if (block === undefined) return null;
  const rows = block.matchAll(/^ +MIG .*Device +(\d+): \(UUID: (MIG-[\w/-]+)\)/gm);
  return new Map([...rows].map(([, index, uuid = ""]) => [Number(index), uuid]));
}

/** `-q -x` of one GPU: each MIG device's index and instance ids. */
export function parseMigDevices(xml: string): { index: number; id: number; computeId: number }[] | null {
  if (!xml.includes("<mig_devices>")) return null;
  return [...xml.matchAll(/<mig_device>(.*?)<\/mig_device>/gs)].map(([, device = ""]) => {
    const number = (tag: string): number => Number(new RegExp(`<${tag}>(\\d+)<`).exec(device)?.[1]);
    return { index: number("index"), id: number("gpu_instance_id"), computeId: number("compute_instance_id") };
  });
}

export const migUuids = (host: Host, gpuUuid: string): Promise<Map<number, string>> =>
  query(host, ["-L"], (text) => parseMigUuids(text, gpuUuid));

export async function migInstances(host: Host, address: string, gpuUuid: string): Promise<MigInstance[]> {
  const instances = await listInstances(host, address);
  if (instances.length === 0) return [];
  const devices = await query(host, ["-q", "-x", "-i", address], parseMigDevices);
  const uuids = await migUuids(host, gpuUuid);
  return instances.map((instance) => {
    const found = devices.find(({ id }) => id === instance.id);
    const uuid = found && uuids.get(found.index);
    return { ...instance, device: uuid ? { computeId: found.computeId, uuid } : null };
  });
}

const capabilitiesOf = (minor: number): string => `${NVIDIA_PROC}/capabilities/gpu${minor}/mig`;

/** The instances that the driver shows in /proc. It changes when one comes or goes, and takes no program to read. */
export const shownInstances = (files: Files, minor: number): string[] =>
  files.list(capabilitiesOf(minor)).map((gi) => `${gi} ${files.list(`${capabilitiesOf(minor)}/${gi}`).join()}`);

/** The two nodes that admit a container to a MIG device. The driver's own tool makes those that are not there yet. */
export async function capabilityNodes(host: Host, minor: number, id: number, computeId: number): Promise<string[]> {
  const minors = host.files.text("/proc/driver/nvidia-caps/mig-minors")?.split("\n") ?? [];
  const nodes: string[] = [];
  for (const access of [`gi${id}/access`, `gi${id}/ci${computeId}/access`]) {
    const number = minors.find((line) => line.startsWith(`gpu${minor}/${access} `))?.split(" ")[1];
    const node = `/dev/nvidia-caps/nvidia-cap${number}`;
    if (number === undefined) throw new Failure("failed", `the driver lists no node for gpu${minor}/${access}`);
    if (!statOnHost(host.files, node)) await host.run("nvidia-modprobe", ["-f", `${capabilitiesOf(minor)}/${access}`]);
    if (!statOnHost(host.files, node)) throw new Failure("failed", `nvidia-modprobe did not make ${node}`);
    nodes.push(node);
  }
  return nodes;
}

/**
 * Holds a cgroup to some of a GPU's memory, and reads that back. The soft limit stays 0: the driver adds it to every
 * ancestor, and never takes it off again once the cgroup has gone, which it has before any hook is told.
 */
export async function limitCgroup(host: Host, gpuUuid: string, cgroup: string, memoryMiB: number): Promise<void> {
  // Where the kernel has that controller, the driver limits only a cgroup that has its files.
  enableDmem(host.files, cgroup);
  const about = ["-i", gpuUuid, "-n", cgroup];
  const limits = ["--soft-limit", "0", "--hard-limit", `${memoryMiB}`];
  const said = await change(host, ["memory-limits", "--set", ...about, ...limits]);
  const { stdout } = await host.run("nvidia-smi", ["memory-limits", "--get", ...about], { readOnly: true });
  if (field(stdout, "hard limit") !== `${memoryMiB} MiB`)
    throw new Failure("failed", `the driver did not take the limit of ${memoryMiB} MiB; ${said}`);
}
