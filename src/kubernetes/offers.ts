import { isHypervisor } from "../platforms";
import { groupBy, present } from "../model/collections";
import type { Device, Snapshot } from "../model/device";
import type { Gpu } from "../model/gpu";
import { findProfile, type Profile } from "../model/profile";
import { compareText } from "../model/text";
import { loadsOf, occupancyOf } from "../planner/capacity/occupancy";
import type { Load } from "../planner/capacity/rules";
import { type Candidate, candidatesFor } from "../planner/placement/candidates";
import { roomUnderLimit } from "../planner/placement/limit";
import { withPlaceholders } from "../planner/placement/reserves";
import { isExclusive } from "../planner/placement/resolved-request";
import { type CounterSet, counterSetOf, isCountable, roomFor, withinLimits } from "./counters";
import { type OnDemandOffer, onDemandOffersOf } from "./on-demand-offers";
import { offersFor, placeReservesAside } from "./reserved-offers";

/** A pool device that the scheduler may allocate, or has. */
export interface PoolOffer extends Candidate {
  readonly profile: Profile;
  readonly device: Device;
}

/** Whether a claim has the device, and no VM of the host's own does. A pod's VMM shows as a plain process. */
export function isClaimed({ owners }: Device): boolean {
  const hasOtherOwner = owners.some(({ kind }) => isHypervisor(kind) || kind === "assigned");
  return !hasOtherOwner && owners.some(({ kind }) => kind === "kubernetes");
}

export function poolOffers({ devices, gpus }: Snapshot, profiles: readonly Profile[]): PoolOffer[] {
  const open = gpus.filter(({ closed }) => closed === null);
  const candidates = new Map(profiles.map((profile) => [profile, candidatesFor(profile, open)]));
  return devices
    .filter((device) => device.lifetime === "pool" && device.live && !device.record?.intent)
    .filter((device) => isClaimed(device) || (!device.held && device.owners.length === 0))
    .flatMap((device) => {
      const profile = findProfile(profiles, device.profile);
      if (!profile || profile.count === null) return [];
      const candidate = candidates
        .get(profile)
        ?.find(({ gpu, type }) => gpu.address === device.gpu && type.id === device.type);
      return candidate ? { ...candidate, profile, device } : [];
    })
    .sort(
      (a, b) =>
        a.rank - b.rank || compareText(a.gpu.address, b.gpu.address) || compareText(a.device.uuid, b.device.uuid),
    );
}

/** The scheduler takes the first device that fits, so order is all that is left of a policy. */
export function offerOrder(a: OnDemandOffer, b: OnDemandOffer): number {
  const turn = ({ profile, index }: OnDemandOffer): number => (profile.policy === "spread" ? index : 0);
  return (
    compareText(a.profile.name, b.profile.name) ||
    a.rank - b.rank ||
    turn(a) - turn(b) ||
    compareText(a.gpu.address, b.gpu.address) ||
    a.index - b.index
  );
}

/** The first few of each run of offers that differ only in their index. */
function firstOfEach(offers: readonly OnDemandOffer[], count: (offer: OnDemandOffer) => number): OnDemandOffer[] {
  const runs = groupBy(offers, ({ profile, gpu, type }) => JSON.stringify([profile.name, gpu.address, type.id]));
  return [...runs.values()].flatMap((run) => run.slice(0, Math.max(0, count(present(run[0])))));
}

/** Where all of a GPU's offers are too many for the API, it offers some that fit now, and more as those are taken. */
function fittedCounterSet(
  gpu: Gpu,
  { taken, reserved, free }: Readonly<Record<"taken" | "reserved" | "free", readonly OnDemandOffer[]>>,
  outside: Load,
  now: Load,
): CounterSet {
  const counterSetWith = (some: readonly OnDemandOffer[], kept: readonly OnDemandOffer[]): CounterSet => {
    const counterSet = counterSetOf(gpu, isCountable(gpu) ? [...taken, ...some].sort(offerOrder) : some, outside);
    // Their room is in `outside` already. Those that are taken stay in the slice for the sake of their attributes.
    const costless = isCountable(gpu) ? kept : [...taken, ...kept];
    return {
      ...counterSet,
      costs: new Map([...counterSet.costs, ...costless.map((offer) => [offer, {}] as const)]),
    };
  };
  const all = counterSetWith(free, reserved);
  if (withinLimits([all])) return all;
  const atMost = (most: number): CounterSet =>
    counterSetWith(
      firstOfEach(free, (offer) => Math.min(most, roomFor(offer, now))),
      firstOfEach(reserved, () => most),
    );
  let most = 0;
  for (let step = 64; step >= 1; step /= 2) if (withinLimits([atMost(most + step)])) most += step;
  const counterSet = atMost(most);
  return withinLimits([counterSet]) ? counterSet : counterSetOf(gpu, [], outside);
}

/**
 * The on-demand offers of each GPU. The scheduler itself subtracts the offers that it has allocated, so the counters
 * are what every other device leaves, and do not change as claims come and go. Where the rule is not countable,
 * they are what all devices leave, and are worked out anew after each claim. `withheld` are the UUIDs of devices that are
 * not to be offered, and that count as any other device does. So does a reserve's room, which only offers of its own
 * profile can take, since they cost nothing.
 */
export function counterSetsOf(
  node: string,
  host: Snapshot,
  profiles: readonly Profile[],
  withheld: ReadonlySet<string | null> = new Set(),
): CounterSet[] {
  const gpus = host.gpus.filter(({ closed }) => closed === null);
  const offers = onDemandOffersOf(node, profiles, gpus).filter(({ uuid }) => !withheld.has(uuid));
  const kept = placeReservesAside(host, profiles, offers);
  const snapshot = withPlaceholders(host, kept);
  const { placedDevices, loads } = occupancyOf(snapshot);
  const recorded = new Set(snapshot.devices.map(({ uuid }) => uuid));
  const unrecorded = offers.filter(({ uuid }) => !recorded.has(uuid));
  const reserved = offersFor(kept, unrecorded);
  const taken = offers.filter(({ uuid, gpu, type, profile }) => {
    const placedDevice = placedDevices.get(uuid);
    return (
      placedDevice?.gpu === gpu &&
      placedDevice.type === type &&
      placedDevice.exclusive === isExclusive(profile) &&
      isClaimed(placedDevice.device)
    );
  });
  const counted = taken.filter(({ gpu }) => isCountable(gpu));
  const countedUuids = new Set(counted.map(({ uuid }) => uuid));
  const outside = loadsOf(
    snapshot.gpus,
    [...placedDevices.values()].filter(({ device }) => !countedUuids.has(device.uuid)),
  );
  const alike = ({ profile, gpu, type }: OnDemandOffer): number =>
    counted.filter((other) => other.profile === profile && other.gpu === gpu && other.type === type).length;
  const unused = firstOfEach(
    unrecorded.filter((offer) => !reserved.includes(offer)),
    (offer) => roomFor(offer, present(outside.get(offer.gpu))) - alike(offer),
  );

  // No counter spans GPUs, so a limit is kept by offering no more than it leaves, where there is room now.
  const free = [...groupBy(unused, ({ profile }) => profile)].flatMap(([profile, own]) => {
    const left = roomUnderLimit(profile, snapshot);
    if (own.length <= left) return own;
    return firstOfEach(own, (offer) => roomFor(offer, present(loads.get(offer.gpu))))
      .sort(offerOrder)
      .slice(0, left);
  });
  return gpus
    .map((gpu) => {
      const here = (offer: OnDemandOffer): boolean => offer.gpu === gpu;
      return fittedCounterSet(
        gpu,
        { taken: taken.filter(here), reserved: reserved.filter(here), free: free.filter(here) },
        present(outside.get(gpu)),
        present(loads.get(gpu)),
      );
    })
    .filter(({ costs }) => costs.size > 0);
}
