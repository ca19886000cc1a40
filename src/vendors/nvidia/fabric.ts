import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { Pci } from "../../host/pci";
import { complaint } from "../../host/programs";
import { programFile } from "../../host/program-file";
import { parsePciAddress } from "../../model/address";
import { Failure, rethrowIfBug } from "../../model/errors";
import type { Card, Gpu } from "../../model/gpu";
import { isMigBacked } from "../../model/names";
import type { Partition } from "../../model/resource";
import { BootState, type EntryKind } from "../../state/boot-state";
import { activateWithVfs } from "./fabric-sdk";
import { moduleIdsOf, nvlinksOf } from "./topology";

// NVSwitch hosts, whose Fabric Manager joins GPUs in fixed partitions.

const CONFIG = "/usr/share/nvidia/nvswitch/fabricmanager.cfg";
/** The GPUs of each partition that vgpuctl has activated, by its id. */
const OURS: EntryKind<readonly string[]> = { name: "partition" };

interface Listed {
  readonly partitionId: number;
  readonly isActive: number;
  readonly gpuInfo: readonly { readonly physicalId: number; readonly pciBusId?: string }[];
}

export interface ListedPartition extends Partition {
  readonly active: boolean;
  /** vgpuctl has activated it. */
  readonly ours: boolean;
  /** Why it cannot be used: some of its GPUs are not known, and stand in `gpus` by their module ids. */
  readonly problem?: string;
  /** The GPUs that those may be. */
  readonly perhaps?: readonly string[];
}

function setting(files: Files, name: string): string {
  return new RegExp(`^\\s*${name}\\s*=[ \\t]*(\\S*)`, "m").exec(files.text(CONFIG) ?? "")?.[1] ?? "";
}

function fmpm(host: Host, ...args: string[]): ReturnType<Host["run"]> {
  const socket = setting(host.files, "FM_CMD_UNIX_SOCKET_PATH");
  return host.run("fmpm", [...(socket ? ["--unix-domain-socket", socket] : []), ...args], {
    readOnly: args[0] === "-l",
  });
}

async function list(host: Host): Promise<Listed[]> {
  const result = await fmpm(host, "-l");
  try {
    const { partitionInfo } = JSON.parse(result.stdout) as { partitionInfo: Listed[] };
    if (partitionInfo.every(({ partitionId, gpuInfo }) => Number.isInteger(partitionId) && gpuInfo.length > 0))
      return partitionInfo;
  } catch {
    // Its errors go to stdout too, as plain text.
  }
  throw new Failure("failed", `Fabric Manager's partitions cannot be read. fmpm -l said: ${complaint(result)}`);
}

const servesVgpus = (files: Files): boolean => setting(files, "FABRIC_MODE") === "2";

function nvidiaGpus(files: Files): string[] {
  const pci = new Pci(files);
  return pci.gpus().filter((address) => pci.card(address).vendor === "NVIDIA");
}

export function requireNoVgpuFabric(host: Host): void {
  if (!servesVgpus(host.files)) return;
  throw new Failure(
    "failed",
    "Under FABRIC_MODE=2, NVLink needs fmpm, and joins only vGPUs that each have a whole card. Passthrough needs FABRIC_MODE=1.",
  );
}

const NEEDS_PARTITION =
  "needs its NVLink partition activated before a VM with this vGPU starts, or CUDA fails with error 802. " +
  "Install NVIDIA's fmpm, and vgpuctl will activate it";

/** Under `FABRIC_MODE=2` the partitions are for vGPUs, and even one vGPU that has a whole card needs its own. */
export function withVgpuFabric(files: Files, gpus: readonly Gpu[]): readonly Gpu[] {
  if (!servesVgpus(files)) return gpus;
  const need = programFile(files, "fmpm", { onHost: false }) ? { partitioned: true } : { warning: NEEDS_PARTITION };
  return gpus.map((gpu) => ({
    ...gpu,
    types: gpu.types.map((type) =>
      gpu.vendor === "NVIDIA" && gpu.vfs && type.series && type.memoryMiB === gpu.memoryMiB && !isMigBacked(type.name)
        ? { ...type, ...need }
        : { ...type, partitioned: false },
    ),
  }));
}

const sharesSwitches = (files: Files): boolean => setting(files, "FABRIC_MODE") === "1";

/**
 * Call before a GPU leaves its driver: nvidia-smi cannot see it afterwards. A failure here matters only to a later
 * request for linked GPUs.
 */
export async function rememberWiring(host: Host, { vendor }: Card): Promise<void> {
  if (vendor !== "NVIDIA") return;
  if (sharesSwitches(host.files)) await moduleIdsOf(host).catch(rethrowIfBug);
  else if (nvidiaGpus(host.files).length > 1) await nvlinksOf(host).catch(rethrowIfBug);
}

/** Null unless Fabric Manager shares the switches between VMs. */
export async function partitionsOf(host: Host): Promise<ListedPartition[] | null> {
  if (!sharesSwitches(host.files) && !servesVgpus(host.files)) return null;
  const ours = new BootState(host.files).subjects(OURS);
  const listed = await list(host);
  const named = listed.every(({ gpuInfo }) => gpuInfo.every(({ pciBusId = "" }) => parsePciAddress(pciBusId)));
  const modules = named ? new Map<string, number | null>() : await moduleIdsOf(host);
  const addressOf = ({ physicalId, pciBusId = "" }: Listed["gpuInfo"][number]): string | undefined =>
    parsePciAddress(pciBusId) ?? [...modules].find(([, id]) => id === physicalId)?.[0];
  const unseen = nvidiaGpus(host.files).filter((address) => !modules.has(address));

  return listed.map(({ partitionId: id, isActive, gpuInfo }) => {
    const missing = gpuInfo.filter((gpu) => addressOf(gpu) === undefined).map(({ physicalId }) => physicalId);
    const gpus = gpuInfo.map((gpu) => addressOf(gpu) ?? `module ${gpu.physicalId}`);
    const partition = { kind: "partition", id, active: isActive === 1, ours: ours.includes(String(id)), gpus } as const;
    if (missing.length === 0) return partition;
    const problem =
      `nvidia-smi has never shown the GPU of NVLink module ${missing.join(", ")}; ` +
      "let the nvidia driver have it once, and repeat this";
    return { ...partition, problem, perhaps: unseen };
  });
}

/** fmpm also fails if the partition is in that state already, so the outcome is read from its list. */
async function setActive(host: Host, id: number, active: boolean, vfs?: readonly string[]): Promise<void> {
  const result = vfs
    ? await activateWithVfs(host, setting(host.files, "FM_CMD_UNIX_SOCKET_PATH"), id, vfs)
    : await fmpm(host, active ? "-a" : "-d", String(id));
  if ((await list(host)).some(({ partitionId, isActive }) => partitionId === id && isActive === Number(active))) return;
  throw new Failure(
    "failed",
    `Fabric Manager did not ${active ? "activate" : "deactivate"} partition ${id}: ${complaint(result)}`,
  );
}

export function ourPartitions(bootState: BootState): Partition[] {
  return bootState
    .subjects(OURS)
    .map((id) => ({ kind: "partition", id: Number(id), gpus: bootState.read(OURS, id) ?? [] }));
}

export async function activatePartition(host: Host, { id, gpus }: Partition, vfs?: readonly string[]): Promise<void> {
  new BootState(host.files).write(OURS, String(id), gpus);
  await setActive(host, id, true, vfs);
}

export async function deactivatePartition(host: Host, { id }: Partition): Promise<void> {
  await setActive(host, id, false);
  new BootState(host.files).remove(OURS, String(id));
}
