import type { Device, LiveDevice, Snapshot } from "../../model/device";
import { eventOf, type OwnershipPeriod } from "../../model/event";
import { localIdOf, type Owner, platformNameOf, STAND_IN } from "../../model/owner";
import { offeredAt } from "../../model/slice";
import { isBilled } from "../../model/usage";
import { parseUuid } from "../../model/uuid";
import { isHypervisor } from "../../platforms";
import { placeOldUse } from "../../state/from-format-1";
import type { History } from "../../state/history";
import type { Store } from "../../state/store";
import { aliveNow, billedUntil } from "./billing-clock";
import { longestOwner } from "./tenure";

/** While anything is billed, the time is noted this often. It is as much as a power cut can lose. */
const HEARTBEAT_MS = 5 * 60_000;

type Billing = Pick<OwnershipPeriod, "use" | "kept">;
type Periods = readonly OwnershipPeriod[];

const isRecorded = ({ kind, id }: Owner): boolean => kind !== "unknown" && !id.endsWith(STAND_IN);

const NOT_BILLED: Billing = { use: null, kept: null };

/** The first owner of a held device runs on it. A pool's idle device is kept for its original, and not for a clone. */
function billedOwner(
  { uuid, live, held, owners, lifetime }: Device,
  history: History,
  open: Periods,
): Owner | undefined {
  if (!live || (!held && lifetime !== "pool")) return undefined;
  if (held || owners.length < 2) return owners[0];
  const keptFor = open.find(({ kept }) => kept)?.owner.id;
  return owners.find(({ id }) => id === keptFor) ?? longestOwner(history, uuid, owners) ?? owners[0];
}

function billingOf(live: LiveDevice, held: boolean, { gpus }: Snapshot): Billing {
  if (!held) return { use: null, kept: { gpu: live.gpu } };
  return { use: { gpu: live.gpu, memoryMiB: offeredAt(gpus, live)?.type.memoryMiB ?? null }, kept: null };
}

/**
 * A VM with a UUID is billed by that. A VM's number goes to another once it is destroyed, so a new name is the same VM
 * only if it had a device throughout. Containers and processes have a new id at each start, and go by name and user.
 */
function payerOf(owner: Owner, open: ReadonlyMap<string, Periods>): string {
  if (!isHypervisor(platformNameOf(owner))) return `name:${owner.kind}:${owner.user ?? ""}:${owner.name}`;
  if (parseUuid(localIdOf(owner)) !== null) return owner.id;
  for (const periods of open.values())
    for (const period of periods) if (period.owner.id === owner.id) return period.payer;
  return `${owner.id}:${owner.name}`;
}

const isSameOwner = (period: OwnershipPeriod | undefined, owner: Owner): boolean =>
  period?.owner.id === owner.id && period.running === owner.running && period.owner.name === owner.name;

function isSameBilling(before: OwnershipPeriod, device: Device, owner: Owner, { use, kept }: Billing): boolean {
  if (!isBilled(before) || !isBilled({ use, kept })) return isBilled(before) === isBilled({ use, kept });
  return (
    before.use?.gpu === use?.gpu &&
    before.kept?.gpu === kept?.gpu &&
    before.profile === device.profile &&
    before.owner.user === (owner.user ?? null) &&
    before.owner.team === (owner.team ?? null) &&
    // A GPU whose driver is stuck lists no types, and the size that was known stands.
    (use?.memoryMiB ?? before.use?.memoryMiB) === before.use?.memoryMiB
  );
}

/** The owner keeps the device, without a break. */
function endBilling(history: History, period: OwnershipPeriod, time: number): void {
  history.end(period, time);
  history.begin({ ...period, use: null, kept: null, since: Math.max(period.since, time) });
}

/** Brings history up to date with who has each device. Returns the devices that a VM has just stopped using. */
export function recordOwners(store: Store, snapshot: Snapshot, hasUnreadableVms: boolean): Set<string> {
  const { history } = store;
  const { devices } = snapshot;
  placeOldUse(store, snapshot.gpus);
  const open = history.openOwnershipPeriods();
  const [alive, present] = [store.memo("lastAlive"), aliveNow(snapshot.now)];
  const { time } = present;
  const until = billedUntil(alive, present);
  if (until !== time)
    for (const period of [...open.values()].flat().filter(isBilled)) endBilling(history, period, until);

  const stopped = new Set<string>();
  const ended: { period: OwnershipPeriod; device?: Device }[] = [];
  let withPeriods = 0;
  let changed = false;
  let billed = false;
  for (const device of devices) {
    const { uuid, profile, owners, live, held } = device;
    const periods = open.get(uuid) ?? [];
    const billedTo = billedOwner(device, history, periods);
    for (const owner of owners) {
      if (!isRecorded(owner)) continue;
      const before = periods.find((period) => period.owner.id === owner.id);
      const billing = live && owner === billedTo ? billingOf(live, held, snapshot) : NOT_BILLED;
      billed ||= isBilled(billing);
      const sameOwner = isSameOwner(before, owner);
      if (before && sameOwner && isSameBilling(before, device, owner, billing)) continue;
      changed = true;
      const { id, kind, name, running, user = null, team = null } = owner;
      const payer = payerOf(owner, open);
      if (before) history.end(before, time);
      history.begin({ uuid, profile, owner: { id, kind, name, user, team }, payer, running, ...billing, since: time });
      if (sameOwner) continue;
      if (before?.running && !owner.running) stopped.add(uuid);
      const renamed = before?.running === owner.running;
      const event = !before || renamed ? "owned" : owner.running ? "started" : "stopped";
      history.add(eventOf(event, { ...device, owner, detail: renamed ? `renamed from ${before.owner.name}` : null }));
    }
    for (const period of periods) {
      if (!owners.some(({ id }) => id === period.owner.id)) ended.push({ period, device });
    }
    if (open.has(uuid)) withPeriods++;
  }
  if (withPeriods < open.size) {
    const known = new Set(devices.map(({ uuid }) => uuid));
    for (const [uuid, periods] of open) if (!known.has(uuid)) ended.push(...periods.map((period) => ({ period })));
  }

  for (const { period, device } of ended) {
    // An owner that cannot be read has not been seen to leave.
    if (hasUnreadableVms && isHypervisor(period.owner.kind)) {
      if (isBilled(period)) endBilling(history, period, time);
      continue;
    }
    history.end(period, time);
    history.add(eventOf("released", { ...device, ...period }));
    if (period.running) stopped.add(period.uuid);
  }
  const isDue = changed || alive?.uptimeMs === undefined || present.uptimeMs - alive.uptimeMs >= HEARTBEAT_MS;
  if (until !== time || (billed && isDue)) store.remember("lastAlive", present);
  return stopped;
}
