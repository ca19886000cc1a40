import { setTimeout as sleep } from "node:timers/promises";
import type { Files } from "../host/files";
import type { Host } from "../host/host";
import { isAlive, now, ownProcessId } from "../host/processes";
import { unique } from "../model/collections";
import type { Device } from "../model/device";
import { Failure } from "../model/errors";
import { someOf } from "../model/text";
import { BootState, type EntryKind } from "../state/boot-state";

/** The GPUs and the devices that some work touches. */
export interface Scope {
  readonly gpus: readonly string[];
  readonly uuids: readonly string[];
  /** The GPUs are being set up, so no device is to be placed there. */
  readonly settingUp?: true;
}

/** What a command keeps to itself while it has given up the host lock. It lapses with its process. */
export interface BusyEntry extends Scope {
  readonly id: string;
  readonly process: string;
}

const BUSY: EntryKind<BusyEntry> = { name: "busy" };

/** Enough for a vendor's script to time out once, and less than a hypervisor's hook may take. */
const PATIENCE_MS = 120_000;
const POLL_MS = 100;

let marked = 0;

export function markBusy(files: Files, scope: Scope): BusyEntry {
  const entry = {
    ...scope,
    id: `${process.pid}-${++marked}`,
    process: ownProcessId(now(files).bootId),
  };
  new BootState(files).write(BUSY, entry.id, entry);
  return entry;
}

export function unmarkBusy(files: Files, { id }: BusyEntry): void {
  new BootState(files).remove(BUSY, id);
}

/** The entries of commands that were killed are dropped. */
export function busyEntries(host: Host): BusyEntry[] {
  const { files } = host;
  const entries = BootState.of(host).all(BUSY);
  const living = entries.filter((entry) => isAlive(entry.process, now(files).bootId));
  for (const entry of entries) if (!living.includes(entry)) unmarkBusy(files, entry);
  return living;
}

export const overlaps = (a: Scope, b: Scope): boolean =>
  a.gpus.some((gpu) => b.gpus.includes(gpu)) || a.uuids.some((uuid) => b.uuids.includes(uuid));

export const scopeOf = (devices: readonly Pick<Device, "uuid" | "gpu">[]): Scope => ({
  gpus: unique(devices.flatMap(({ gpu }) => gpu ?? [])),
  uuids: devices.map(({ uuid }) => uuid),
});

/** Whether another command is working on a device or on its GPU. */
export const isBusy = (busy: readonly BusyEntry[], device: Pick<Device, "uuid" | "gpu">): boolean =>
  busy.some((entry) => overlaps(scopeOf([device]), entry));

export async function untilNotBusy(read: () => readonly BusyEntry[], since = performance.now()): Promise<void> {
  for (let entries = read(); entries.length > 0; entries = read()) {
    if (performance.now() - since > PATIENCE_MS) {
      const what = someOf(unique(entries.flatMap(({ gpus }) => gpus))) || "the host";
      throw new Failure(
        "failed",
        `Another vgpuctl has been changing ${what} for over ${PATIENCE_MS / 1000} s. Try again.`,
      );
    }
    await sleep(POLL_MS);
  }
}
