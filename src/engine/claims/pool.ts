import { unique } from "../../model/collections";
import { type Device, poolOf, type Snapshot } from "../../model/device";
import { Failure } from "../../model/errors";
import type { Profile } from "../../model/profile";
import { compareText, plural, quote, someOf } from "../../model/text";
import { type AffinityConstraints, affinityGroupsOf, describeAffinity } from "../../planner/placement/affinity";
import { freeDevicesOf } from "../../planner/placement/free-devices";
import { placeRequest } from "../../planner/placement/request";
import { howToOpen } from "../../planner/remedy";
import { labelOf } from "../../planner/steps";
import { type UnmetRequest, unmetRequest } from "../../planner/unmet-request";
import { unreadableNotes } from "../observe/snapshot";
import { refuse } from "../refusals";
import type { Session } from "../session";
import type { Claimant } from "./claims";

export const FILL_POOL = "Fill it with: vgpuctl apply";

/** Why a pool has too few free devices, and what gives it more. */
function shortageOf(
  snapshot: Snapshot,
  profile: Profile,
  free: readonly Device[],
  asked: number,
): Pick<UnmetRequest, "gpus" | "hint"> {
  const pool = poolOf(snapshot.devices, profile.name);
  const taken = pool.filter((device) => device.owners.length > 0);
  const untaken = (profile.count ?? 0) - taken.length;
  if (asked > untaken) {
    const freeingHelps = taken.length > 0 && asked <= taken.length + free.length;
    const hint = freeingHelps ? `Raise its count, or free one of: ${someOf(taken.map(labelOf))}.` : "Raise its count.";
    return { gpus: [], hint };
  }
  const unready = pool.filter((device) => !taken.includes(device) && !free.includes(device));
  const closed = unready.flatMap(
    ({ live }) => snapshot.gpus.find((gpu) => gpu.closed && gpu.address === live?.gpu) ?? [],
  );
  if (asked > untaken - closed.length) return { gpus: [], hint: howToOpen(unique(closed), snapshot) };

  // apply makes the others anew, if there is room for them.
  const devices = snapshot.devices.filter((device) => !unready.includes(device));
  const request = { selector: profile, profile, count: asked - free.length };
  const filled = placeRequest({ ...snapshot, devices }, [request], new Map());
  return filled.placed
    ? { gpus: [], hint: FILL_POOL }
    : { gpus: filled.unmetRequest.gpus, hint: filled.unmetRequest.hint };
}

/** Free devices of a pool, those on the NUMA node `near` first. An empty pool is "no room". */
export function pickFromPool(
  session: Session,
  profile: Profile,
  count: number,
  claimant: Claimant,
  near: number | null = null,
  affinity: AffinityConstraints = {},
): Device[] {
  const { devices } = session.snapshot;
  const pool = poolOf(devices, profile.name);
  const free = freeDevicesOf(session.snapshot, profile).map(({ device, candidate }) => {
    return { device, candidate, far: Number(near !== null && candidate.gpu.numa !== near), rank: candidate.rank };
  });
  if (free.length >= count) {
    free.sort((a, b) => a.rank - b.rank || a.far - b.far || compareText(a.device.gpu ?? "", b.device.gpu ?? ""));
    const request = { selector: profile, profile, count };
    // A pool's GPUs are never empty, so a partition's worth is judged as if its free devices were not there.
    const others = {
      ...session.snapshot,
      devices: devices.filter((device) => !free.some((entry) => entry.device === device)),
    };
    const ways = affinityGroupsOf(
      others,
      [request],
      affinity,
      free.map(({ candidate }) => candidate),
    ) ?? [{ allows: () => true }];
    const chosen = ways
      .map(({ allows }) => free.filter(({ candidate }) => allows(candidate, request)))
      .find(({ length }) => length >= count);
    if (chosen) return chosen.slice(0, count).map(({ device }) => device);
    const apart = `No room for ${plural(count, "device")} of ${quote(profile.name)} ${describeAffinity([request], affinity)}`;
    throw refuse(
      session,
      unmetRequest("noRoom", profile.name, apart, "Its pool has enough free ones, but not together."),
      claimant.owner,
    );
  }
  // Every device then counts as owned.
  const [unreadable] = unreadableNotes(session.snapshot);
  if (unreadable !== undefined) {
    const withoutNames =
      "A VM's file cannot be read, so no device is known to be free. Ask root to run: vgpuctl status";
    throw new Failure("inUse", claimant.owner.user === undefined ? unreadable : withoutNames);
  }

  const message = `No room for ${plural(count, "device")} of ${quote(profile.name)}: its pool has ${free.length} free of ${pool.length}`;
  const shortage = shortageOf(
    session.snapshot,
    profile,
    free.map(({ device }) => device),
    count,
  );
  throw refuse(session, { ...unmetRequest("noRoom", profile.name, message), ...shortage }, claimant.owner);
}
