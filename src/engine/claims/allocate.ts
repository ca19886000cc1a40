import { loadProfiles } from "../../config/load";
import { type Device, type DeviceRecord, newRecord } from "../../model/device";
import type { Profile } from "../../model/profile";
import { specOf } from "../../planner/placement/selectors";
import { placeStandby, type StandbyPlacement } from "../../planner/placement/standby";
import { recordedAt, type RecordStep } from "../../planner/steps";
import { execute } from "../execute/execute";
import { devicesByUuid, requireForVms, requireKnownType } from "../observe/lookup";
import { refuse } from "../refusals";
import type { Session } from "../session";
import { affinityFor } from "./affinity";
import { type Claimant, claimSteps, labelClaimant } from "./claims";
import { collectDeparted } from "./departures";
import { pickFromPool } from "./pool";
import { prepare } from "./prepare";
import { requireOpenTo } from "./teams";

/** Devices of one profile for one owner. */
export interface ProfileRequest {
  readonly profile: Profile;
  readonly count: number;
  /** The NUMA node to favour. */
  readonly near?: number | null;
  /** The devices that the owner has already. */
  readonly beside?: readonly Device[];
  /** The GPUs that it has had until now. On-demand devices stay there if they fit. */
  readonly homes?: readonly string[];
  /** The UUIDs for on-demand devices, where the owner will know them by these. */
  readonly uuids?: readonly string[];
}

async function freeDevices(session: Session, claimant: Claimant, wanted: ProfileRequest): Promise<Device[]> {
  const { profile, count, near = null, beside = [] } = wanted;
  await collectDeparted(session, session.unremovable);
  const affinity = await affinityFor(session, [{ selector: profile, profile, count, near }], beside);
  return pickFromPool(session, profile, count, claimant, near, affinity);
}

async function standbyRecords(session: Session, claimant: Claimant, wanted: ProfileRequest): Promise<DeviceRecord[]> {
  const { profile, count, near, beside = [] } = wanted;
  const request = { selector: profile, profile, count, near };
  requireKnownType(session.snapshot, profile.choice, profile);
  const affinity = await affinityFor(session, [request], beside);
  const gpus = wanted.homes?.filter((address) => profile.gpus?.includes(address) ?? true) ?? [];
  const { profiles: reserving } = await loadProfiles(session.host, { cached: true });
  const placed = (selector: Profile): StandbyPlacement | null => {
    const unreserved = placeStandby(session.snapshot, { ...request, selector }, affinity, { reserving });
    return unreserved.placed ? unreserved : null;
  };
  // Reserved room comes last: a start is refused it, though it may be free again by then.
  const result =
    (gpus.length > 0 ? placed({ ...profile, gpus }) : null) ??
    placed(profile) ??
    placeStandby(session.snapshot, request, affinity);
  if (!result.placed) throw refuse(session, result.unmetRequest, claimant.owner);

  const unused = wanted.uuids?.filter((uuid) => !session.snapshot.devices.some((device) => device.uuid === uuid));
  return result.places.map(({ gpu, type, parent }, index) =>
    newRecord({
      uuid: (unused?.length === count && unused[index]) || session.backend.newUuid(),
      ...specOf(profile, "on-demand"),
      ...recordedAt({ gpu, type }),
      gpu: parent && gpu.address,
      parent,
      vacated: true,
    }),
  );
}

/** Promises devices to an owner that is not running yet: free ones of a pool, or on-demand ones that take no room. */
export async function allocate(session: Session, claimant: Claimant, wanted: ProfileRequest): Promise<Device[]> {
  requireForVms(wanted.profile);
  requireOpenTo(session, wanted.profile, claimant.owner);
  const standby = wanted.profile.count === null ? await standbyRecords(session, claimant, wanted) : null;
  const uuids = (standby ?? (await freeDevices(session, claimant, wanted))).map(({ uuid }) => uuid);
  const reserving = (standby ?? []).map((record): RecordStep => ({ action: "reserve", record, why: null }));
  await execute(session, { records: [...reserving, ...claimSteps(claimant, uuids)] });
  return devicesByUuid(session.snapshot, uuids);
}

/** Allocates and prepares in one, for an owner that starts now. */
export async function allocateAndPrepare(
  session: Session,
  claimant: Claimant,
  wanted: ProfileRequest,
): Promise<Device[]> {
  const { profile, count } = wanted;
  requireOpenTo(session, profile, claimant.owner);
  requireKnownType(session.snapshot, profile.choice, profile);
  if (profile.count !== null) {
    return prepare(session, { claimant, present: await freeDevices(session, claimant, wanted), missing: [] });
  }
  const request = {
    selector: profile,
    profile,
    spec: specOf(profile, "on-demand"),
    uuids: Array<null>(count).fill(null),
  };
  return prepare(session, { claimant, present: [], missing: [request] });
}

/** Gives a device a label in place of any other, or with null takes its label away. */
export async function setLabel(session: Session, uuid: string, label: string | null): Promise<void> {
  const old = session.snapshot.claims.filter((claim) => claim.uuid === uuid && claim.role === "assigned");
  const ending = old.map((claim): RecordStep => ({ action: "unclaim", claim }));
  await execute(session, { records: [...ending, ...(label === null ? [] : claimSteps(labelClaimant(label), [uuid]))] });
}
