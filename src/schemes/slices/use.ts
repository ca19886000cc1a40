import type { Files } from "../../host/files";
import { now, stillRuns } from "../../host/processes";
import type { Device } from "../../model/device";
import type { UnslicedProcess } from "../../model/guest";
import type { BootState, EntryKind } from "../../state/boot-state";
import type { DiscoveryInput, Found } from "../scheme";

// What the last sample of a GPU's processes showed. Asking takes a second, so a start goes by this.

/** A slice that has held memory with no load for this long is idle. */
const IDLE_AFTER_MS = 3_600_000;

/** An older sample says too little about the present, as when the daemon has stopped. */
const EXPIRY_MS = 10 * 60_000;

/** A slice that has held memory with no load, in every sample since a time. */
export interface Lull {
  readonly uuid: string;
  /** The id of the owner that ran on it. */
  readonly owner: string;
  /** In milliseconds of uptime, as `at` is. */
  readonly since: number;
}

export interface GpuUse {
  readonly at: number;
  readonly unsliced: readonly UnslicedProcess[];
  readonly lulls: readonly Lull[];
}

/** By the GPU's address. It is replaced whole, and without the host lock. */
export const GPU_USE: EntryKind<GpuUse> = { name: "gpu-use", isCache: true };

export function recentUse(files: Files, bootState: BootState, address: string): GpuUse | null {
  const use = bootState.read(GPU_USE, address);
  return use && now(files).uptimeMs - use.at < EXPIRY_MS ? use : null;
}

export const lullOf = (use: GpuUse | null, { uuid, owners }: Device): Lull | undefined =>
  use?.lulls.find((lull) => lull.uuid === uuid && lull.owner === owners[0]?.id);

/** How long a slice has had no load, as of its GPU's last sample. Null unless that makes it idle. */
export function idleMsOf(use: GpuUse | null, device: Device): number | null {
  const lull = lullOf(use, device);
  return use && lull && use.at - lull.since >= IDLE_AFTER_MS ? use.at - lull.since : null;
}

/** The GPUs, each with the processes that were last seen on it without a slice, and that still run. */
export function withUnsliced({ files, bootState }: DiscoveryInput, found: Found): Found {
  const gpus = found.gpus.map((gpu) => {
    const sampled = gpu.slicing && recentUse(files, bootState, gpu.address)?.unsliced;
    const unsliced = sampled?.filter(({ id }) => stillRuns(files, id));
    return unsliced?.length ? { ...gpu, unsliced } : gpu;
  });
  return { ...found, gpus };
}
