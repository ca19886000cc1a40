import { type Claimant, claimSteps, leaseOf, standInLease } from "../../engine/claims/claims";
import { pickFromPool } from "../../engine/claims/pool";
import { prepare } from "../../engine/claims/prepare";
import { transferLeases } from "../../engine/claims/release";
import { removeAndReplace } from "../../engine/claims/renaming";
import { requireOpenTo, requireWithinQuota } from "../../engine/claims/teams";
import type { Engine } from "../../engine/engine";
import { reasonOfDriverError } from "../../engine/execute/device-ops";
import { execute } from "../../engine/execute/execute";
import { collectGarbage } from "../../engine/execute/garbage";
import { completeUuid, requireKnownType } from "../../engine/observe/lookup";
import { refuse } from "../../engine/refusals";
import { type Session, waitForOthers } from "../../engine/session";
import { Pci } from "../../host/pci";
import { renderNodeOf } from "../../host/pci-users";
import { ownProcess } from "../../host/processes";
import { present, sum, unique } from "../../model/collections";
import { type Device, deviceWithUuid, isOwnedBy, newRecord, type Snapshot } from "../../model/device";
import { Failure } from "../../model/errors";
import { localIdOf } from "../../model/owner";
import type { DeviceSelector, Profile } from "../../model/profile";
import { quote, sameName, shellWord, someOf } from "../../model/text";
import { hostDriverUuid, isOnHostDriver } from "../../model/uuid";
import type { VmRef } from "../../model/vm";
import { type Candidate, candidatesFor, type Placement } from "../../planner/placement/candidates";
import { placeRequest } from "../../planner/placement/request";
import { specOf } from "../../planner/placement/selectors";
import { memoryOfDevice } from "../../planner/quotas";
import { labelOf, recordedAt, type Spec } from "../../planner/steps";
import { hypervisorOf } from "../../platforms";
import type { SystemContainer, SystemContainerControl } from "../../platforms/hypervisor";
import type { Reshaped } from "./reshape";

// A system container, such as LXC's, shares the host's kernel, so its device is a VF on the host's driver. Its manager
// looks for the VF's node before it calls any hook, so the device is never made on demand.

const hasRenderNodes = ({ type }: Candidate): boolean => type.scheme === "sriov";

function selectorFor(snapshot: Snapshot, container: SystemContainer, profile: Profile): DeviceSelector {
  const cannot = `and ${quote(container.name)} is an LXC container, which can have only a VF of an Intel or AMD card`;
  if (profile.choice.by === "slice") {
    const way = `Slices are for podman and Docker: vgpuctl run ${shellWord(profile.name)} -- podman run --device {cdi} IMAGE`;
    throw new Failure("usage", `${quote(profile.name)} is a profile of NVIDIA slices, ${cannot}.\n${way}`);
  }
  requireKnownType(snapshot, profile.choice, profile);
  const candidates = candidatesFor(profile, snapshot.gpus);
  const gpus = unique(candidates.filter(hasRenderNodes).map(({ gpu }) => gpu.address));
  if (candidates.length === 0) return profile;
  if (gpus.length > 0) return { ...profile, gpus };
  throw new Failure("usage", `${quote(profile.name)} has devices for VMs, ${cannot}. Use a profile with type: vf`);
}

/** The devices that a container names at its next start. A clone names its original's, which are not its own. */
function ownDevices({ devices }: Snapshot, container: SystemContainer): Device[] {
  const ending = hostDriverUuid(localIdOf(container), 0).slice(-12);
  return devices.filter(
    ({ uuid, parent, owners }) =>
      isOnHostDriver(uuid) &&
      container.addresses.includes(parent ?? "") &&
      (uuid.endsWith(ending) || owners.every(({ id, kind }) => id === container.id || kind === "assigned")),
  );
}

function unusedUuid(snapshot: Snapshot, container: SystemContainer): string {
  for (let nth = 0; ; nth++) {
    const uuid = hostDriverUuid(localIdOf(container), nth);
    if (!deviceWithUuid(snapshot, uuid)) return uuid;
  }
}

const specFor = (profile: Profile): Spec => specOf(profile, profile.count === null ? "manual" : "pool");

/** A VF that the container has by the operator's hand, and that the profile could have given it. */
function vfToAdopt(
  { host, snapshot }: Session,
  container: SystemContainer,
  selector: DeviceSelector,
): { parent: string; candidate: Candidate } | undefined {
  const candidates = candidatesFor(selector, snapshot.gpus);
  return container.addresses.flatMap((parent) => {
    const candidate = candidates.find(({ gpu }) => gpu.address === new Pci(host.files).physicalFunction(parent));
    const isShared = snapshot.choices.some(
      ({ owner, target }) => owner.id !== container.id && target.by === "address" && target.address === parent,
    );
    const isFree = !isShared && !snapshot.devices.some((device) => device.parent === parent);
    return candidate && isFree && renderNodeOf(host.files, parent) !== null ? { parent, candidate } : [];
  })[0];
}

/** Unbinding one of Intel's VFs has crashed hosts, so one that is on VFIO is the last choice. */
function bestVf({ host, snapshot }: Session, { gpu }: Placement): string | undefined {
  const free = (gpu.vfs ?? []).filter((vf) => !snapshot.devices.some(({ parent }) => parent === vf));
  return (
    free.find((vf) => renderNodeOf(host.files, vf) !== null) ??
    free.find((vf) => new Pci(host.files).driver(vf) === null) ??
    free[0]
  );
}

/** A container's device takes the place of a free one of the pool, which is on VFIO. */
async function makePlaceInPool(
  session: Session,
  container: SystemContainer,
  profile: Profile,
  claimant: Claimant,
): Promise<void> {
  const device = present(pickFromPool(session, profile, 1, claimant)[0]);
  const why = `its place goes to ${container.name}`;
  const stop = await execute(session, { devices: [{ action: "remove", device, why }] });
  if (stop) throw new Failure(reasonOfDriverError(stop), `Could not remove ${labelOf(device)}: ${stop.message}.`);
}

/** Has `count` devices of a profile in the kernel for a container. It keeps the VFs that it has, where they fit. */
async function readyDevices(
  session: Session,
  container: SystemContainer,
  { profile, count }: { profile: Profile; count: number },
  claimant: Claimant,
): Promise<Device[]> {
  const selector = selectorFor(session.snapshot, container, profile);
  const spec = specFor(profile);
  const isMember = (device: Device): boolean =>
    sameName(device.profile ?? "", profile.name) && device.lifetime === spec.lifetime;
  const allowed = candidatesFor(selector, session.snapshot.gpus).map(({ gpu }) => gpu.address);
  const kept = ownDevices(session.snapshot, container)
    .filter(({ gpu, live }) => live && allowed.includes(gpu ?? ""))
    .slice(0, count);
  if (kept.filter(isMember).length < count) requireOpenTo(session, profile, container);
  if (profile.count !== null) pickFromPool(session, profile, count - kept.filter(isMember).length, claimant);

  const uuids: string[] = [];
  for (const device of Array.from({ length: count }, (_, index) => kept[index])) {
    const uuid = device?.uuid ?? unusedUuid(session.snapshot, container);
    uuids.push(uuid);
    if (device && isMember(device)) continue;
    if (profile.count !== null) await makePlaceInPool(session, container, profile, claimant);
    const theirs = device ? undefined : vfToAdopt(session, container, selector);
    const record = theirs
      ? newRecord({ uuid, ...spec, ...recordedAt(theirs.candidate), parent: theirs.parent })
      : device && { ...present(device.record), ...spec };
    if (record) {
      await execute(session, { records: [{ action: "adopt", record, why: null }] });
      continue;
    }
    const result = placeRequest(session.snapshot, [{ selector, profile, count: 1 }], new Map());
    if (!result.placed) throw refuse(session, result.unmetRequest, claimant.owner);
    const named = { by: "address", parent: bestVf(session, present(result.placements[0]?.[0])) ?? null } as const;
    const missing = [{ selector: { ...selector, named }, profile, spec, uuids: [uuid] }];
    await prepare(session, { claimant, present: [], missing });
  }
  return uuids.map((uuid) => present(deviceWithUuid(session.snapshot, uuid)));
}

const controlOf = (container: SystemContainer): SystemContainerControl =>
  present(hypervisorOf(container).systemContainers);

const addressesOf = (devices: readonly Device[]): string[] => devices.map(({ parent }) => present(parent));

/** Frees those of the devices that the container no longer names, unless it still runs on them. */
function giveUp(session: Session, container: SystemContainer, left: readonly Device[]): Promise<void> {
  const isUnused = ({ uuid, held, owners }: Device): boolean =>
    left.some((device) => device.uuid === uuid) && !held && owners.every(({ id }) => id === container.id);
  const why = "its container no longer names it";
  return removeAndReplace(session, session.unremovable, ({ devices }) => devices.filter(isUnused), why);
}

/** New devices are found first and old ones are given up last, as for a VM. Call it inside `editingVms`. */
export async function setContainer(
  engine: Engine,
  container: SystemContainer,
  profile: Profile,
  count: number,
): Promise<Reshaped> {
  const { name, running } = container;
  await controlOf(container).checkEdit(engine.host, container, count);
  const claimant = standInLease(container.kind, name, engine.backend.now());
  const before = engine.changes.length;
  try {
    const { had, devices } = await engine.withLock(async (session) => {
      waitForOthers(session);
      const own = ownDevices(session.snapshot, container);
      return { had: own, devices: await readyDevices(session, container, { profile, count }, claimant) };
    });
    const [uuids, addresses] = [devices.map(({ uuid }) => uuid), addressesOf(devices)];
    if (!container.isAsWritten || addresses.toSorted().join() !== container.addresses.toSorted().join()) {
      const replaced = container.addresses.filter((address) => !addresses.includes(address));
      await engine.rewrite({
        what: `the config of ${quote(name)}`,
        why: `it gets ${someOf(addresses)}${replaced.length > 0 ? ` in place of ${someOf(replaced)}` : ""}`,
        perform: () => controlOf(container).setNodes(engine.host, container, addresses),
      });
    }
    const left = had.filter(({ uuid }) => !uuids.includes(uuid));
    await engine.withLock(async (session) => {
      await giveUp(session, container, left);
      await transferLeases(session, claimant, []);
    });
    return { vm: name, uuids, running, changed: engine.changes.length > before, warnings: [] };
  } catch (error) {
    await engine.withLock(async (session) => {
      await transferLeases(session, claimant, []);
      await collectGarbage(session);
    });
    throw error;
  }
}

/**
 * Before a container starts: refuses one that its team's quota has no room for. Until it runs, a lease that ends with
 * the process `starter` counts in its place, so that two starts at once cannot both take the last of a quota.
 */
export function prepareContainer(engine: Engine, container: VmRef, starter: number | null): Promise<void> {
  return engine.withLock(async (session) => {
    const { gpus, devices, now } = session.snapshot;
    const own = devices.filter((device) => device.live && isOwnedBy(device, container));
    const uuids = own.map(({ uuid }) => uuid);
    const memoryMiB = sum(own, (device) => memoryOfDevice(gpus, device));
    requireWithinQuota(session, container, { uuids: new Set(uuids), memoryMiB, profile: own[0]?.profile ?? null });
    const process = starter === null ? undefined : ownProcess(starter, now.bootId)?.id;
    if (process) await execute(session, { records: claimSteps({ ...leaseOf(container, now), process }, uuids) });
  });
}

/** Takes away the device whose UUID starts so, or with null all that `set` gave. Returns their UUIDs. */
export async function detachFromContainer(
  engine: Engine,
  container: SystemContainer,
  typed: string | null,
): Promise<string[]> {
  await controlOf(container).checkEdit(engine.host, container, 0);
  const named = await engine.withLock(({ snapshot }) =>
    snapshot.devices.filter(({ uuid, parent }) => isOnHostDriver(uuid) && container.addresses.includes(parent ?? "")),
  );
  const all = named.map(({ uuid }) => uuid);
  const uuids = typed === null ? all : [completeUuid(typed, all, `of ${quote(container.name)} `)];
  const leaving = named.filter(({ uuid }) => uuids.includes(uuid));
  if (leaving.length === 0) return [];
  await engine.rewrite({
    what: `the config of ${quote(container.name)}`,
    why: `it gives up ${someOf(addressesOf(leaving))}`,
    perform: () => controlOf(container).removeNodes(engine.host, container, addressesOf(leaving)),
  });
  await engine.withLock((session) => giveUp(session, container, leaving));
  return uuids;
}
