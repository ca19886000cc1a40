import { present, sum, unique } from "../../model/collections";
import type { Device, Snapshot } from "../../model/device";
import { type Gpu, isWhole } from "../../model/gpu";
import type { DeviceSelector, Profile } from "../../model/profile";
import type { UnmetRequest } from "../unmet-request";
import { isNamedByUuid, candidatesFor, type Placement } from "./candidates";
import type { DeviceRequest, PlacementResult } from "./request";
import { placeBesideReserves, reservesOf } from "./reserves";
import type { AffinityConstraints } from "./affinity";

export type StandbyPlacement =
  | { readonly placed: true; readonly places: readonly (Pick<Placement, "gpu" | "type"> & { parent: string | null })[] }
  | { readonly placed: false; readonly unmetRequest: UnmetRequest };

/** The GPUs that a request allows, by how much of each its devices would need if all their VMs ran. */
function leastDemandedFirst({ gpus, devices }: Snapshot, { selector }: DeviceRequest): string[] {
  const demandOn = ({ address, types }: Gpu): number =>
    sum(devices, ({ gpu, type }) => (gpu === address ? 1 / (types.find(({ id }) => id === type)?.max || 1) : 0));
  return unique(candidatesFor(selector, gpus).map(({ gpu }) => gpu))
    .map((gpu) => ({ address: gpu.address, demand: demandOn(gpu) }))
    .sort((a, b) => a.demand - b.demand)
    .map(({ address }) => address);
}

/**
 * What to record for on-demand devices whose VM is off. They take no room, but must fit on the host when it is empty.
 * A VM that names an address is tied to it, so it gets a GPU where it would fit beside the other such VMs if there is
 * one, and otherwise the one least in demand; and a VF that the fewest of them name. With `now`, it must also fit
 * beside the VMs that are running. It leaves the room that the profiles in `reserving` keep.
 */
export function placeStandby(
  snapshot: Snapshot,
  request: DeviceRequest,
  affinity: AffinityConstraints,
  { now = false, reserving = [] }: { readonly now?: boolean; readonly reserving?: readonly Profile[] } = {},
): StandbyPlacement {
  const [best] = candidatesFor(request.selector, snapshot.gpus).sort(
    (a, b) => Number(a.gpu.closed !== null) - Number(b.gpu.closed !== null) || a.rank - b.rank,
  );
  const byUuid = !best || isNamedByUuid(best);
  const requests: DeviceRequest[] = [
    { ...request, selector: { ...request.selector, named: byUuid ? { by: "uuid" } : { by: "address", parent: null } } },
  ];
  const unlimited = requests.map((part) => ({ ...part, profile: part.profile && { ...part.profile, limit: null } }));
  const lasting = snapshot.devices.filter(({ lifetime }) => lifetime !== "on-demand");
  const allRunning = snapshot.devices.map((device): Device =>
    device.lifetime === "on-demand" ? { ...device, lifetime: "manual" } : device,
  );
  // Which partitions are active now says nothing about the VM's start.
  const idle = { ...affinity, partitions: affinity.partitions?.map((partition) => ({ ...partition, active: false })) };
  const among = (devices: readonly Device[], parts: readonly DeviceRequest[]): PlacementResult => {
    const view = { ...snapshot, devices };
    return placeBesideReserves(view, parts, reservesOf(view, reserving), new Map(), idle);
  };

  const alone = among(now ? snapshot.devices : [], requests);
  if (!alone.placed) return alone;
  if (byUuid)
    return { placed: true, places: present(alone.placements[0]).map(({ gpu, type }) => ({ gpu, type, parent: null })) };
  const startingOn = (gpus: DeviceSelector["gpus"]): PlacementResult =>
    among(
      now ? snapshot.devices : lasting,
      unlimited.map((part) => ({ ...part, selector: { ...part.selector, gpus } })),
    );
  let result = among(allRunning, unlimited);
  // Stopped VMs crowd a reserve out of that view, but not out of the host, where it would refuse this VM's start.
  if (result.placed && reserving.some(({ reserve }) => reserve)) {
    const atStart = startingOn(result.placements.flat().map(({ gpu }) => gpu.address));
    if (!atStart.placed) result = atStart;
  }
  const order = result.placed ? [] : leastDemandedFirst(snapshot, present(requests[0]));
  for (let allowed = 1; !result.placed && allowed <= order.length; allowed++)
    result = startingOn(allowed < order.length ? order.slice(0, allowed) : request.selector.gpus);
  if (!result.placed) return result;

  const names = new Map<string | null, number>();
  const count = (parent: string | null, weight: number): unknown =>
    names.set(parent, (names.get(parent) ?? 0) + weight);
  for (const { parent, lifetime, live } of snapshot.devices)
    count(parent, lifetime === "on-demand" && !(now && live) ? 1 : Infinity);
  const places = present(result.placements[0]).map(({ gpu, type }) => {
    const parents = isWhole(type) ? [gpu.address] : present(gpu.vfs);
    const parent = parents.reduce((least, vf) => ((names.get(vf) ?? 0) < (names.get(least) ?? 0) ? vf : least));
    count(parent, Infinity);
    return { gpu, type, parent };
  });
  return { placed: true, places };
}
