import { loadProfiles } from "../../config/load";
import { placeBesideReserves, reservesOf } from "../../planner/placement/reserves";
import { memoryAt, memoryOfDevice } from "../../planner/quotas";
import { isHypervisor } from "../../platforms";
import { present, sum } from "../../model/collections";
import type { Device, LiveDevice, Snapshot } from "../../model/device";
import { Failure } from "../../model/errors";
import { isWhole, needsPartition } from "../../model/gpu";
import { offeredAt } from "../../model/slice";
import { quote } from "../../model/text";
import type { AffinityConstraints } from "../../planner/placement/affinity";
import type { Placement, Refused } from "../../planner/placement/candidates";
import type { DeviceRequest } from "../../planner/placement/request";
import type { DeviceStep, RecordStep, Spec } from "../../planner/steps";
import { unmetRequest } from "../../planner/unmet-request";
import { affinityFor, fabricSteps } from "./affinity";
import { deviceChangeOf } from "../execute/changes";
import { execute } from "../execute/execute";
import { collectGarbage } from "../execute/garbage";
import { planOutsideLock } from "../execute/long-plan";
import { devicesByUuid } from "../observe/lookup";
import { noteRefusal, refuse } from "../refusals";
import { type Session, Wait } from "../session";
import { type Claimant, claimSteps } from "./claims";
import { whyOutOfService } from "./out-of-service";
import { requireWithinQuota } from "./teams";

/** Devices that are alike, and are to be put in the kernel. */
export interface CreationRequest extends Omit<DeviceRequest, "count"> {
  readonly spec: Spec;
  /** One entry for each device: its UUID, or null for any. A UUID may have a record that is out of the kernel. */
  readonly uuids: readonly (string | null)[];
}

export interface Preparation {
  /** Null for devices that are nobody's yet. */
  readonly claimant: Claimant | null;
  /** Those that are in the kernel already. */
  readonly present: readonly Device[];
  readonly missing: readonly CreationRequest[];
  /** The devices need not be for one VM, so the limits of a VM do not apply. */
  readonly unrelated?: boolean;
}

/** The planner takes a number of devices, where these requests name their UUIDs. */
export const withCounts = (missing: readonly CreationRequest[]): DeviceRequest[] =>
  missing.map((request) => ({ ...request, count: request.uuids.length }));

interface Placed {
  readonly placements: readonly (readonly Placement[])[];
  /** Placeholders for the room that other profiles keep. */
  readonly kept: readonly Device[];
}

/**
 * Where the missing devices go. If only devices in their grace are in the way, it waits for them. Those of `lingering`
 * were in it when garbage was collected, and it may have ended since.
 */
async function place(
  session: Session,
  { present: there, missing, claimant }: Preparation,
  { spared, lingering }: { readonly spared: ReadonlySet<string | null>; readonly lingering: ReadonlySet<string> },
  { refused, affinity }: { readonly refused: Refused; readonly affinity: AffinityConstraints },
): Promise<Placed> {
  const requests = withCounts(missing);
  const { profiles } = await loadProfiles(session.host, { cached: true });
  const coming = new Set(missing.flatMap(({ uuids }) => uuids));
  const isLeaving = ({ uuid, lifetime, graceMs, held }: Device): boolean =>
    lifetime === "on-demand" && (graceMs > 0 || (lingering.has(uuid) && !held)) && !spared.has(uuid);

  function plan(snapshot: Snapshot): { now: ReturnType<typeof placeBesideReserves>; fitsLater: boolean } {
    const reserves = reservesOf(snapshot, profiles);
    const beside = (devices: readonly Device[]): ReturnType<typeof placeBesideReserves> =>
      placeBesideReserves({ ...snapshot, devices }, requests, reserves, refused, affinity);
    const others = snapshot.devices.filter(({ uuid }) => !coming.has(uuid));
    const now = beside(others);
    return {
      now,
      fitsLater: !now.placed && others.some(isLeaving) && beside(others.filter((device) => !isLeaving(device))).placed,
    };
  }

  const { interruptions } = session.hostLock;
  const { now, fitsLater } = await planOutsideLock(session, plan, (planned) => [
    ...there.map(({ gpu }) => gpu),
    ...(planned.now.placed ? planned.now.placements.flat().map(({ gpu }) => gpu.address) : []),
  ]);
  // Another VM that names the same devices may have started meanwhile.
  const isTaken = ({ uuid, live }: Device): boolean => live !== null && coming.has(uuid);
  if (session.hostLock.interruptions > interruptions && session.snapshot.devices.some(isTaken))
    throw new Wait({ done: [] });

  if (now.placed) return now;
  const graces = session.snapshot.devices.filter(isLeaving).map(({ graceMs }) => graceMs);
  if (fitsLater) throw new Wait({ graceMs: Math.max(0, ...graces) });
  throw refuse(session, now.unmetRequest, claimant?.owner, requests);
}

/** Those of the devices that need their GPU's partition on a switched fabric. */
function onFabric({ gpus }: Snapshot, devices: readonly Device[]): LiveDevice[] {
  return devices.flatMap(({ live }) => {
    const type = live && offeredAt(gpus, live)?.type;
    return live && (type ? needsPartition(type) : isWhole({ id: live.type })) ? live : [];
  });
}

/** A partition of vGPUs is activated with their VFs, so once they exist. If that fails, what led up to it is undone. */
async function activateForVgpus(
  session: Session,
  uuids: readonly string[],
  made: readonly (DeviceStep & { readonly uuid: string })[],
  claimed: readonly RecordStep[],
): Promise<void> {
  const vgpus = onFabric(session.snapshot, devicesByUuid(session.snapshot, uuids)).filter(
    ({ type }) => !isWhole({ id: type }),
  );
  const vfs = new Map(vgpus.map(({ gpu, parent }) => [gpu, parent]));
  try {
    await execute(session, { host: await fabricSteps(session, [...vfs.keys()], vfs) });
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    const records = claimed.flatMap((step) => ("claim" in step ? ({ ...step, action: "unclaim" } as const) : []));
    await execute(session, { records });
    const devices = made.map(({ action, uuid }): DeviceStep => ({
      action: action === "create" ? "remove" : "evict",
      device: present(devicesByUuid(session.snapshot, [uuid])[0]),
      why: "its NVLink partition was not activated",
    }));
    await execute(session, { devices });
    throw error;
  }
}

/** A VM can still name a profile that has since been made one for containers. */
function requireNoSliceForVm({ claimant, present: there, missing }: Preparation): void {
  const isSlice =
    there.some(({ handover }) => handover.by === "cdi") ||
    missing.some(({ selector }) => selector.choice.by === "slice");
  if (!isSlice || !claimant || !isHypervisor(claimant.owner.kind)) return;
  const way = "Give it a profile for VMs: vgpuctl set VM PROFILE";
  throw new Failure("usage", `${quote(claimant.owner.name)} names a slice, which only a container can use. ${way}`);
}

/**
 * Makes devices ready for use, all or none: in the kernel, on an active NVLink partition if they need one, and claimed.
 * When a GPU refuses, the next is tried. It returns the present devices, and then the missing ones in their order.
 */
export async function prepare(session: Session, preparation: Preparation): Promise<Device[]> {
  const { claimant, missing } = preparation;
  requireNoSliceForVm(preparation);
  const outOfService = whyOutOfService(session.snapshot, preparation.present, missing.length > 0);
  if (outOfService) throw refuse(session, outOfService, claimant?.owner);
  const kept = preparation.present.map(({ uuid }) => uuid);
  const wanted = new Set([...kept, ...missing.flatMap(({ uuids }) => uuids)]);
  const refused = new Map<string, string>();
  const lingering = new Set<string>();
  let affinity: AffinityConstraints = {};
  if (missing.length > 0) {
    const { interruptions } = session.hostLock;
    await collectGarbage(session, wanted);
    // The caller chose its devices before that, and another command has been let in since.
    if (session.hostLock.interruptions > interruptions) throw new Wait({ done: [] });
    for (const { uuid, graceMs } of session.snapshot.devices) if (graceMs > 0) lingering.add(uuid);
    affinity = await affinityFor(session, withCounts(missing), preparation.unrelated ? null : preparation.present);
  }

  for (let tries = 0; ; tries++) {
    const { placements, kept: around }: Placed =
      missing.length > 0
        ? await place(session, preparation, { spared: wanted, lingering }, { refused, affinity })
        : { placements: [], kept: [] };
    if (claimant?.role === "lease") {
      const memoryMiB =
        sum(preparation.present, (device) => memoryOfDevice(session.snapshot.gpus, device)) +
        sum(placements.flat(), memoryAt);
      const profile = missing[0]?.spec.profile ?? preparation.present[0]?.profile ?? null;
      requireWithinQuota(session, claimant.owner, { uuids: wanted, memoryMiB, profile });
    }
    const known = new Map<string | null, Device>(session.snapshot.devices.map((device) => [device.uuid, device]));

    const steps = missing.flatMap(({ uuids, spec, selector: { named } }, request) =>
      uuids.map((uuid, index) => {
        const parent = (named?.by === "address" && named.parent) || undefined;
        const to = { ...present(placements[request]?.[index]), parent };
        const device = known.get(uuid);
        return device?.record
          ? ({ action: "restore", uuid: device.uuid, device, to, spec } as const)
          : ({ action: "create", uuid: uuid ?? session.backend.newUuid(), to, spec } as const);
      }),
    );
    const uuids = [...kept, ...steps.map(({ uuid }) => uuid)];
    const whole = steps.flatMap(({ to }) => (isWhole(to.type) && needsPartition(to.type) ? to.gpu.address : []));
    const had = onFabric(session.snapshot, preparation.present).filter(({ type }) => isWhole({ id: type }));
    const host = await fabricSteps(session, [...whole, ...had.map(({ gpu }) => gpu)]);
    // A lease is renewed, since its age counts. Any other claim is made once.
    const isNew = (uuid: string): boolean =>
      claimant?.role === "lease" ||
      !session.snapshot.claims.some((claim) => claim.uuid === uuid && claim.owner.id === claimant?.owner.id);
    const records = claimant ? claimSteps(claimant, uuids.filter(isNew)) : [];

    const stop = await execute(session, { host, devices: steps, records }, { whole: true, around });
    if (!stop) {
      await activateForVgpus(session, uuids, steps, records);
      return devicesByUuid(session.snapshot, uuids);
    }
    // A device that may still appear keeps its UUID from being used elsewhere.
    if (stop.kind === "attribute" || (stop.kind === "stalled" && wanted.has(stop.uuid)) || !("to" in stop.step)) {
      const message = `Could not create the device: ${stop.message}`;
      throw refuse(session, unmetRequest("failed", deviceChangeOf(stop.step).profile, message), claimant?.owner);
    }
    noteRefusal(refused, session.snapshot, stop.step.to, stop.message, tries);
  }
}
