import fs from "node:fs";
import { crunIds, isInContainer } from "../../host/containers";
import type { Files } from "../../host/files";
import { type Host, PATHS } from "../../host/host";
import { nodeHolders, now, pidOf, readProcess } from "../../host/processes";
import { unique } from "../../model/collections";
import { MpsDaemon } from "../../vendors/nvidia/mps";
import type { Refresh, RefreshLevel } from "../scheme";
import { admitLate, obstacleTo, unadmitted } from "./admission";
import { ISOLATORS } from "./isolations";
import { CONTAINER, GPU_SURVEY, type Slice, type SlicedGpu, SliceNotes, SLICES } from "./notes";
import { gpusWithSpecs, publishSpec } from "./spec";
import { hasCudaDriver } from "./survey";

// Reconciles what slices depend on, and can vanish without notice: their CDI specs, and their MPS daemons.

const readyOn = (files: Files, address: string): Slice[] =>
  hasCudaDriver(files, address) ? new SliceNotes(files).slicesOn(address).filter(({ ready }) => ready) : [];

/** A GPU's slices that rest on a program which has ended. */
export function slicesDown(files: Files, address: string): Slice[] {
  const notes = new SliceNotes(files);
  return readyOn(files, address).filter((slice) =>
    ISOLATORS[slice.shape.isolation].isDown?.(files, notes.gpu(address), slice),
  );
}

/** A process that looks for MPS while it is down goes on without it, and nothing shows afterwards which one did. */
function noteStrays(files: Files, gpu: SlicedGpu, slices: readonly Slice[]): void {
  const notes = new SliceNotes(files);
  const node = `/dev/nvidia${gpu.minor}`;
  const { bootId } = now(files);
  for (const [uuid, container] of notes.runningContainers(slices.map((slice) => slice.uuid))) {
    const strays = unique(nodeHolders(files, node).get(node) ?? [])
      .filter((pid) => isInContainer(files, { id: container.id, pid: pidOf(container.process) }, pid))
      .flatMap((pid) => readProcess(files, pid, bootId)?.id ?? []);
    notes.bootState.write(CONTAINER, uuid, { ...container, strays });
  }
}

/** The slices under `mps` whose containers were started by release 0.2.0, on the one daemon that it gave a GPU. */
function onSharedDaemon(files: Files, address: string): Slice[] {
  const slices = readyOn(files, address).filter(({ shape }) => shape.isolation === "mps");
  const running = new SliceNotes(files).runningContainers(slices.map(({ uuid }) => uuid));
  return slices.filter(({ uuid }) => running.has(uuid) && running.get(uuid)?.pipes === undefined);
}

const sharedDaemonOf = (gpu: SlicedGpu): MpsDaemon =>
  new MpsDaemon(gpu, 2, `${PATHS.runFolder}/mps2/${gpu.minor}`, gpu.minor);

/** Keeps release 0.2.0's one MPS daemon for a GPU up, until the last container that uses it has ended. */
function sharedDaemonUpkeep(host: Host, gpu: SlicedGpu): (() => Promise<void>) | null {
  const { files } = host;
  const daemon = sharedDaemonOf(gpu);
  if (!files.exists(daemon.folder)) return null;
  const slices = onSharedDaemon(files, gpu.address);
  if (slices.length === 0)
    return () => daemon.stop(host).then(() => fs.rmSync(files.path(daemon.folder), { recursive: true }));
  if (daemon.isRunning(files)) return null;
  return async () => {
    await daemon.start(host);
    await daemon.limit(host, {
      memoryMiB: Math.max(...slices.map(({ shape }) => shape.memoryMiB)),
      compute: Math.max(...slices.map(({ shape }) => shape.compute ?? 100)),
    });
    noteStrays(files, gpu, slices);
  };
}

async function restartMps(host: Host, gpu: SlicedGpu, slice: Slice): Promise<void> {
  const { files } = host;
  const slices = readyOn(files, gpu.address).filter(({ uuid }) => uuid !== slice.uuid);
  await ISOLATORS[slice.shape.isolation].setUp?.(host, gpu, slice, slices);
  if (!onSharedDaemon(files, gpu.address).some(({ uuid }) => uuid === slice.uuid)) noteStrays(files, gpu, [slice]);
}

/** Rewrites the CDI specs that are out of date, restarts what has died, and admits the containers that had no hook. */
export function* upkeep(host: Host, level: RefreshLevel): Generator<Refresh> {
  const { files } = host;
  const notes = new SliceNotes(files);
  const surveyed = notes.bootState.subjects(GPU_SURVEY);
  if (surveyed.length === 0) return;
  for (const address of surveyed) {
    const lost = notes.lostOn(address);
    if (lost.length > 0) yield { gpus: [address], run: () => Promise.resolve(notes.save(address, lost)) };
  }
  const on = (address: string, run: Refresh["run"]): Refresh => ({ gpus: [address], run, invalidatesSnapshot: false });
  for (const address of unique([...notes.bootState.subjects(SLICES), ...gpusWithSpecs(files)])) {
    yield { ...on(address, () => Promise.resolve(publishSpec(files, address))), routine: true };
    for (const slice of slicesDown(files, address))
      yield on(address, () => restartMps(host, notes.gpu(address), slice));
  }
  for (const address of surveyed) {
    const gpu = notes.survey(address)?.answer;
    const run = gpu && sharedDaemonUpkeep(host, gpu);
    if (run) yield on(address, run);
  }
  for (const found of level === "hook" ? [] : unadmitted(files)) {
    if (obstacleTo(files, found, found.state) === null)
      yield on(found.gpu.address, async () => void (await admitLate(host, found)));
  }
}

/** It changes when `upkeep` may have something to do that cannot wait. It reads a few small files for each slice. */
export function upkeepStamp(files: Files): string {
  const notes = new SliceNotes(files);
  const addresses = notes.bootState.subjects(SLICES);
  if (addresses.length === 0) return "";
  const down = addresses.flatMap((address) => {
    const isSharedDown =
      onSharedDaemon(files, address).length > 0 && !sharedDaemonOf(notes.gpu(address)).isRunning(files);
    return [...slicesDown(files, address).map(({ uuid }) => uuid), ...(isSharedDown ? [address] : [])];
  });
  return [...down, ...crunIds(files)].join();
}
