import { present, sum } from "../../model/collections";
import { type Device, newRecord, type Snapshot } from "../../model/device";
import type { Profile } from "../../model/profile";
import { compareText, plural, quote, sameName, someOf } from "../../model/text";
import { recordedAt } from "../steps";
import { unmetRequest } from "../unmet-request";
import type { AffinityConstraints } from "./affinity";
import type { Placement, Refused } from "./candidates";
import { countedAgainst } from "./limit";
import { type DeviceRequest, type PlacementResult, placeRequest } from "./request";

/** Room that a profile's `reserve` keeps, for the devices that it does not have now. */
export interface Reserve extends DeviceRequest {
  readonly name: string;
}

let made = 0;

/** Devices that only take room in a plan, so that it goes around them. */
export function placeholders(name: string, exclusive: boolean, placements: readonly Placement[]): Device[] {
  return placements.map(({ gpu, type }) => {
    const uuid = `placeholder-${++made}`;
    const owner = { id: uuid, kind: "reserve", name: `kept for ${name}`, running: false, pid: null };
    const spec = { uuid, lifetime: "on-demand", profile: name, parent: null, ...recordedAt({ gpu, type }) } as const;
    const record = newRecord({ ...spec, pinned: false, exclusive, attributes: [] }, 0);
    return { ...spec, record, live: null, handover: { by: "uuid", uuid }, owners: [owner], held: true, graceMs: 0 };
  });
}

export const withPlaceholders = (snapshot: Snapshot, more: readonly Device[]): Snapshot => ({
  ...snapshot,
  devices: [...snapshot.devices, ...more],
});

/** Placeholders for reserves that are placed together with some requests. Null if they do not all fit. */
export function placeReserves(
  snapshot: Snapshot,
  reserves: readonly Reserve[],
  beside: readonly DeviceRequest[] = [],
  refused: Refused = new Map(),
): Device[] | null {
  if (reserves.length === 0) return [];
  const result = placeRequest(snapshot, [...reserves, ...beside], refused, null);
  if (!result.placed) return null;
  return reserves.flatMap(({ name, selector }, index) =>
    placeholders(name, selector.policy === "exclusive", present(result.placements[index])),
  );
}

export const unusedReserve = (profile: Profile, snapshot: Snapshot): number =>
  profile.reserve ? Math.max(0, profile.reserve - countedAgainst(profile.name, snapshot)) : 0;

/** What the profiles keep now. Where not all of it fits, each keeps what it can, in the order of their names. */
export function reservesOf(snapshot: Snapshot, profiles: readonly Profile[]): Reserve[] {
  const wanted = profiles
    .map((profile) => ({
      name: profile.name,
      selector: profile,
      profile: null,
      count: unusedReserve(profile, snapshot),
    }))
    .filter(({ count }) => count > 0)
    .sort((a, b) => compareText(a.name, b.name));
  if (placeReserves(snapshot, wanted)) return wanted;
  const kept: Reserve[] = [];
  for (const reserve of wanted) {
    let [fits, most] = [0, reserve.count];
    while (fits < most) {
      const count = Math.ceil((fits + most) / 2);
      if (placeReserves(snapshot, [...kept, { ...reserve, count }])) fits = count;
      else most = count - 1;
    }
    if (fits > 0) kept.push({ ...reserve, count: fits });
  }
  return kept;
}

/** For a request to make a recorded device again: it may use its profile's reserve, whatever the limit is by now. */
export const unlimitedProfileOf = ({ profile }: Device): DeviceRequest["profile"] =>
  profile === null ? null : { name: profile, limit: null };

/** The reserves that are left once some requests have used their own. */
export const reservesAfter = (reserves: readonly Reserve[], requests: readonly DeviceRequest[]): Reserve[] =>
  reserves
    .map((reserve) => {
      const own = sum(requests, ({ profile, count }) => (sameName(profile?.name ?? "", reserve.name) ? count : 0));
      return { ...reserve, count: reserve.count - own };
    })
    .filter(({ count }) => count > 0);

/** As `placeRequest`, but it leaves the room that is kept. `kept` stands for that. */
export function placeBesideReserves(
  snapshot: Snapshot,
  requests: readonly DeviceRequest[],
  reserves: readonly Reserve[],
  refused: Refused,
  affinity: AffinityConstraints = {},
): PlacementResult & { readonly kept: readonly Device[] } {
  const alone = placeRequest(snapshot, requests, refused, affinity);
  const others = reservesAfter(reserves, requests);
  if (!alone.placed || others.length === 0) return { ...alone, kept: [] };

  const isExclusive = requests.some(({ selector }) => selector.policy === "exclusive");
  const asPlaced = withPlaceholders(snapshot, placeholders("", isExclusive, alone.placements.flat()));
  const around = placeReserves(asPlaced, others);
  if (around) return { ...alone, kept: around };
  const kept = placeReserves(snapshot, others, requests, refused);
  const unlimited = requests.map((request) => ({ ...request, profile: null }));
  const elsewhere = kept && placeRequest(withPlaceholders(snapshot, kept), unlimited, refused, affinity);
  if (kept && elsewhere?.placed) return { ...elsewhere, kept };

  const name = present(requests[0]).profile?.name ?? null;
  const whose = someOf(others.map((other) => `${plural(other.count, "device")} of ${quote(other.name)}`));
  const message = `No room for ${name === null ? "a device" : quote(name)}: what is free is kept for ${whose}`;
  const hint = `Free another device, or lower the reserve of ${someOf(others.map((other) => quote(other.name)))}.`;
  return { placed: false, unmetRequest: unmetRequest("noRoom", name, message, hint), kept: [] };
}
