import { type Host, PATHS } from "../host/host";
import { isHypervisor } from "../platforms";
import type { Device, Snapshot } from "../model/device";
import { errorCode } from "../model/errors";
import { gpuAt } from "../model/gpu";
import type { Owner } from "../model/owner";
import { compareText } from "../model/text";
import type { Store } from "../state/store";
import { cdiDevice, cdiSpec, saveJson } from "./spec";

export const POOL_SPEC = `${PATHS.cdiFolder}/vgpuctl.json`;
export const POOL_KIND = "vgpuctl/vgpu";

/** Whoever calls holds the host lock. */
interface Publisher {
  readonly host: Host;
  readonly store: Store;
  readonly snapshot: Snapshot;
}

const isPromisedElsewhere = ({ kind }: Owner): boolean =>
  isHypervisor(kind) || kind === "kubernetes" || kind === "unknown";

/** Pool devices that a container may be given: those that no VM manager and no claim has, on GPUs that have not failed. */
function containerDevices({ devices, gpus }: Snapshot): Device[] {
  return devices
    .filter(({ lifetime, live, record }) => lifetime === "pool" && live?.iommuGroup != null && !record?.intent)
    .filter(({ owners, gpu }) => !owners.some(isPromisedElsewhere) && gpuAt(gpus, gpu)?.closed !== "failed")
    .sort((a, b) => compareText(a.profile ?? "", b.profile ?? "") || compareText(a.uuid, b.uuid));
}

/** Writes the spec of the pools, and has it kept up to date from now on. Returns its devices. */
export function publishPools({ host, store, snapshot }: Publisher, except: readonly string[] = []): Device[] {
  // A spec without devices is invalid, and /var/run is emptied at boot, so the file itself cannot say that it is wanted.
  store.remember("cdi", true);
  const devices = containerDevices(snapshot).filter(({ uuid }) => !except.includes(uuid));
  const entries = devices.map((device) => cdiDevice(host.files, device.uuid, device, "Run: vgpuctl cdi"));
  if (entries.length === 0) host.files.remove(POOL_SPEC);
  else saveJson(host.files, POOL_SPEC, cdiSpec(POOL_KIND, entries));
  return devices;
}

export function withdrawPools({ host, store }: Publisher): void {
  host.files.remove(POOL_SPEC);
  store.remember("cdi", false);
}

export const publishesPools = ({ host, store }: Publisher): boolean =>
  store.memo("cdi") ?? host.files.exists(POOL_SPEC);

/**
 * A device that is made again can get another's group number, and a container must not follow the old one. `except`
 * are about to change, so that a kill halfway leaves no spec that names them.
 */
export function republishPools(publisher: Publisher, except: readonly string[] = []): void {
  if (!publishesPools(publisher)) return;
  try {
    publishPools(publisher, except);
  } catch (error) {
    if (errorCode(error) !== "ENOSPC") throw error;
    // No spec is safe, and a VM's start goes on.
    publisher.host.files.remove(POOL_SPEC);
  }
}
