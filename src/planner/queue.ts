import { present, sum, unique } from "../model/collections";
import type { Demand } from "../model/demand";
import { type Device, poolOf, type Snapshot } from "../model/device";
import { findProfile, type Profile } from "../model/profile";
import { accountOf, type Team } from "../model/team";
import { plural, quote, sameName } from "../model/text";
import { candidatesFor, type Placement } from "./placement/candidates";
import { freeDevicesOf } from "./placement/free-devices";
import { roomUnderLimit } from "./placement/limit";
import { placeBesideReserves, placeholders, reservesOf, unusedReserve, withPlaceholders } from "./placement/reserves";
import { memoryAt, pastQuota, quotaExceeded, type Use, usesOf } from "./quotas";
import { type UnmetRequest, unmetRequest } from "./unmet-request";

// First come, first served. A later request goes ahead only with what no earlier one could use.

export interface Rules {
  readonly profiles: readonly Profile[];
  readonly teams: readonly Team[];
}

/** A request that cannot go yet. It waits for room, for its profile's `limit`, or for its user's or its team's quota. */
export interface Waiting {
  readonly waitsFor: "room" | "limit" | "user" | "team";
  readonly demand: Demand;
  readonly use: Use;
  /** An earlier request has the first right to what it needs. */
  readonly isBehind: boolean;
  readonly unmetRequest: UnmetRequest;
}

export type Standing =
  | Waiting
  /** `devices` are the pool devices that it would take, or placeholders for new ones. */
  | { readonly waitsFor: null; readonly use: Use; readonly devices: readonly Device[] };

/** The host once the requests that may go have gone, and those that wait still. */
interface Queue {
  readonly snapshot: Snapshot;
  readonly uses: readonly Use[];
  readonly earlier: readonly Waiting[];
}

const isOfProfile = (a: Demand, b: Demand): boolean => a.profile !== null && sameName(a.profile, b.profile ?? "");

const useOf = (demand: Demand, placements: readonly Placement[]): Use => ({
  ...accountOf(demand),
  memoryMiB: sum(placements, memoryAt),
});

function leastUseOf(demand: Demand, { gpus }: Snapshot): Use {
  const sizes = candidatesFor(demand.selector, gpus).map(memoryAt);
  return { ...accountOf(demand), memoryMiB: sizes.length > 0 ? Math.min(...sizes) * demand.count : 0 };
}

function behindOthers({ profile }: Demand): UnmetRequest {
  const message = `No room for ${profile === null ? "a device" : quote(profile)}: earlier requests are waiting for it`;
  return unmetRequest("noRoom", profile, message, "Take a place behind them with --wait TIME. See: vgpuctl status");
}

type Obstacle = Omit<Waiting, "demand" | "use">;

function quotaObstacle(demand: Demand, use: Use, { uses, earlier }: Queue, { teams }: Rules): Obstacle | null {
  // One who waits on their own quota holds up no other member of the team.
  const asked = earlier.filter((each) => each.waitsFor !== "user" || each.demand.user === demand.user);
  const alone = quotaExceeded(teams, uses, use);
  const excess = alone ?? quotaExceeded(teams, [...uses, ...asked.map((each) => each.use)], use);
  const why = alone ? pastQuota(alone, demand.profile) : behindOthers(demand);
  return excess && { waitsFor: excess.of, isBehind: !alone, unmetRequest: why };
}

function takeFromPool(demand: Demand, profile: Profile, { snapshot, earlier }: Queue): Obstacle | Found {
  if (earlier.some((each) => each.waitsFor === "room" && each.demand.fromPool && isOfProfile(each.demand, demand)))
    return { waitsFor: "room", isBehind: true, unmetRequest: behindOthers(demand) };
  const free = freeDevicesOf(snapshot, { ...profile, ...demand.selector }).slice(0, demand.count);
  if (free.length === demand.count)
    return { devices: free.map(({ device }) => device), placements: free.map(({ candidate }) => candidate) };
  const size = poolOf(snapshot.devices, profile.name).length;
  const message = `No room for ${plural(demand.count, "device")} of ${quote(profile.name)}: its pool has ${size}`;
  return { waitsFor: "room", isBehind: false, unmetRequest: unmetRequest("noRoom", profile.name, message) };
}

interface Found {
  readonly devices: readonly Device[];
  readonly placements: readonly Placement[];
}

function makeAnew(demand: Demand, profile: Profile | null, queue: Queue, { profiles }: Rules): Obstacle | Found {
  const { snapshot } = queue;
  const { selector, count } = demand;
  const earlier = queue.earlier.filter((each) => !each.demand.fromPool && ["room", "limit"].includes(each.waitsFor));
  const alike = earlier.filter((each) => isOfProfile(each.demand, demand));
  const left = profile ? roomUnderLimit(profile, snapshot) : Infinity;
  if (count <= left && count + sum(alike, (each) => each.demand.count) > left)
    return { waitsFor: "limit", isBehind: true, unmetRequest: behindOthers(demand) };

  // Room that is kept for its profile is of no use to the others.
  const rivals = profile && count <= unusedReserve(profile, snapshot) ? alike : earlier;
  const addressesOf = (each: Demand): string[] =>
    candidatesFor(each.selector, snapshot.gpus).map(({ gpu }) => gpu.address);
  const awaited = new Set(rivals.flatMap((each) => (each.waitsFor === "room" ? addressesOf(each.demand) : [])));
  const open = unique(addressesOf(demand)).filter((address) => !awaited.has(address));
  const isBehind = count <= left && addressesOf(demand).some((address) => awaited.has(address));
  if (isBehind && open.length === 0) return { waitsFor: "room", isBehind, unmetRequest: behindOthers(demand) };

  const request = { selector: isBehind ? { ...selector, gpus: open } : selector, profile, count };
  const result = placeBesideReserves(snapshot, [request], reservesOf(snapshot, profiles), new Map());
  if (!result.placed) {
    const why = isBehind ? behindOthers(demand) : result.unmetRequest;
    return { waitsFor: count > left ? "limit" : "room", isBehind, unmetRequest: why };
  }
  const placements = result.placements.flat();
  return { placements, devices: placeholders(demand.profile ?? "", selector.policy === "exclusive", placements) };
}

function standingOf(demand: Demand, queue: Queue, rules: Rules): Standing {
  const profile = findProfile(rules.profiles, demand.profile);
  const least = leastUseOf(demand, queue.snapshot);
  // It goes, to be told that its profile has gone.
  if (demand.profile !== null && !profile) return { waitsFor: null, use: least, devices: [] };
  const found =
    quotaObstacle(demand, least, queue, rules) ??
    (demand.fromPool ? takeFromPool(demand, present(profile), queue) : makeAnew(demand, profile, queue, rules));
  if ("waitsFor" in found) return { ...found, demand, use: least };
  const use = useOf(demand, found.placements);
  const obstacle = quotaObstacle(demand, use, queue, rules);
  return obstacle ? { ...obstacle, demand, use } : { waitsFor: null, use, devices: found.devices };
}

/** How each of some requests stands, in the order in which they came. */
export function standingsOf(demands: readonly Demand[], snapshot: Snapshot, rules: Rules): Standing[] {
  let queue: Queue = { snapshot, uses: usesOf(snapshot), earlier: [] };
  return demands.map((demand) => {
    const standing = standingOf(demand, queue, rules);
    if (standing.waitsFor !== null) {
      queue = { ...queue, earlier: [...queue.earlier, standing] };
      return standing;
    }
    const taken = standing.devices.map((device) => ({ ...device, held: true }));
    const devices = queue.snapshot.devices.filter((device) => !standing.devices.includes(device));
    queue = {
      ...queue,
      snapshot: withPlaceholders({ ...snapshot, devices }, taken),
      uses: [...queue.uses, standing.use],
    };
    return standing;
  });
}

/** Why a request could not go even with all work ended and every GPU back in service. Null if it could. */
export function whyNever(demand: Demand, snapshot: Snapshot, rules: Rules): UnmetRequest | null {
  const gpus = snapshot.gpus.map((gpu) => (gpu.closed === "ignored" ? gpu : { ...gpu, closed: null, unsliced: [] }));
  const devices = snapshot.devices
    .filter(({ lifetime }) => lifetime === "pool")
    .map((device) => ({ ...device, owners: [], held: false }));
  const standing = present(standingsOf([demand], { ...snapshot, gpus, devices }, rules)[0]);
  if (standing.waitsFor === null) return null;
  // A pool may yet be filled, and a GPU that offers nothing now may yet be set up.
  const size = findProfile(rules.profiles, demand.profile)?.count ?? 0;
  const isUnfilled =
    demand.count <= size && poolOf(devices, demand.profile ?? "").filter(({ live }) => live).length < size;
  const mayGrow = demand.fromPool ? isUnfilled : snapshot.dormant.length > 0 && standing.use.memoryMiB === 0;
  if (standing.waitsFor === "room" && mayGrow) return null;
  return {
    ...standing.unmetRequest,
    hint: "That is so even with nothing else running, so it does not wait. Ask for less.",
    isForAnyone: true,
  };
}
