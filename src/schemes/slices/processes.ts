import fs from "node:fs";
import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import type { ProcessInfo } from "../../host/processes";
import { moveToScope, scopeCgroupOf } from "../../host/scopes";
import { present, unique } from "../../model/collections";
import { variableOfDevice } from "../../model/container-edits";
import type { LiveDevice } from "../../model/device";
import { ISOLATORS } from "./isolations";
import { SliceNotes } from "./notes";
import { editsOf } from "./spec";

// A plain process has no mounts of its own, so it is held by its variables and its cgroup.

/** HAMi-core's README asks for this folder, for a lock that all its users share. */
const HAMI_LOCKS = "/tmp/vgpulock";

/** A container's variables, with the host's paths in place of those inside it. */
export function variablesOfProcess(files: Files, devices: readonly LiveDevice[]): Record<string, string> {
  const variables: Record<string, string> = {};
  for (const { gpu, slice } of devices.map((device) => new SliceNotes(files).placed(device))) {
    const { env = [], mounts = [] } = editsOf(files, gpu, slice);
    for (const line of env) {
      const [name, value] = [line.slice(0, line.indexOf("=")), line.slice(line.indexOf("=") + 1)];
      variables[name] = mounts.find(({ containerPath }) => containerPath === value)?.hostPath ?? value;
    }
    if (slice.shape.isolation === "hami") variables.LD_PRELOAD = files.path(present(new SliceNotes(files).hamiLibrary));
  }
  const visible = unique(devices.map(({ uuid }) => variables[variableOfDevice(uuid)]));
  return { ...variables, CUDA_VISIBLE_DEVICES: visible.join() };
}

/** The closed folders that lead to a slice's own files. */
export function gatesOf(files: Files, device: LiveDevice): string[] {
  const { gpu, slice } = new SliceNotes(files).placed(device);
  return (ISOLATORS[slice.shape.isolation].paths?.(files, gpu, slice).gates ?? []).map((gate) => files.path(gate));
}

/** Shuts out the last user who was let through: a folder's mode bounds its access list. */
export function closeGates(files: Files, device: LiveDevice): void {
  for (const gate of gatesOf(files, device)) if (fs.existsSync(gate)) fs.chmodSync(gate, 0o700);
}

/** Holds a process that has yet to run its program to some slices, in a scope that has only their nodes. */
export async function admitProcess(host: Host, devices: readonly LiveDevice[], first: ProcessInfo): Promise<void> {
  const { files } = host;
  const slices = devices.map((device) => new SliceNotes(files).placed(device));
  const common = present(new SliceNotes(files).edits?.answer).containerEdits;
  const edits = [common, ...slices.map(({ gpu, slice }) => editsOf(files, gpu, slice))];
  await moveToScope(host, first, unique(edits.flatMap(({ deviceNodes = [] }) => deviceNodes.map(({ path }) => path))));
  await admitCgroup(host, devices, scopeCgroupOf(first));
}

/** Sets the limits of some slices for the processes that are to run in a cgroup. */
export async function admitCgroup(host: Host, devices: readonly LiveDevice[], cgroup: string): Promise<void> {
  const { files } = host;
  const slices = devices.map((device) => new SliceNotes(files).placed(device));
  for (const [index, { gpu, slice }] of slices.entries()) {
    const siblings = slices.slice(0, index).flatMap((other) => (other.gpu.uuid === gpu.uuid ? other.slice : []));
    const admission = { cgroups: [cgroup], siblings, wasUsed: true };
    await ISOLATORS[slice.shape.isolation].admit?.(host, gpu, slice, admission);
    if (slice.shape.isolation === "hami" && fs.mkdirSync(files.path(HAMI_LOCKS), { recursive: true }))
      fs.chmodSync(files.path(HAMI_LOCKS), 0o1777);
  }
}
