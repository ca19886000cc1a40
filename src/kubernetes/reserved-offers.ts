import { present } from "../model/collections";
import type { Device, Snapshot } from "../model/device";
import type { Profile } from "../model/profile";
import { occupancyOf } from "../planner/capacity/occupancy";
import { placeBesideReserves, placeReserves, reservesOf, withPlaceholders } from "../planner/placement/reserves";
import { roomFor } from "./counters";
import type { OnDemandOffer } from "./on-demand-offers";

/**
 * Placeholders for the room that reserves keep. No counter spans GPUs, so that room must be on particular ones until
 * the next publication. It moves aside for a profile that would have no offer, if that leaves more profiles with one.
 */
export function placeReservesAside(
  snapshot: Snapshot,
  profiles: readonly Profile[],
  offers: readonly OnDemandOffer[],
): readonly Device[] {
  const reserves = reservesOf(snapshot, profiles);
  if (reserves.length === 0) return [];
  const others = profiles.filter(({ name, count }) => count === null && !reserves.some((each) => each.name === name));
  function shutOutBy(kept: readonly Device[]): Profile[] {
    const { loads } = occupancyOf(withPlaceholders(snapshot, kept));
    const fits = (offer: OnDemandOffer): boolean => roomFor(offer, present(loads.get(offer.gpu))) > 0;
    return others.filter((profile) => !offers.some((offer) => offer.profile === profile && fits(offer)));
  }

  let kept: readonly Device[] = present(placeReserves(snapshot, reserves));
  for (const profile of shutOutBy(kept)) {
    const aside = placeBesideReserves(snapshot, [{ selector: profile, profile, count: 1 }], reserves, new Map());
    if (aside.placed && shutOutBy(aside.kept).length < shutOutBy(kept).length) kept = aside.kept;
  }
  return kept;
}

/** For each placeholder, an offer of its profile in its place. */
export function offersFor(kept: readonly Device[], unused: readonly OnDemandOffer[]): OnDemandOffer[] {
  const found: OnDemandOffer[] = [];
  for (const { profile, gpu, type } of kept) {
    const isThere = (offer: OnDemandOffer): boolean =>
      offer.profile.name === profile && offer.gpu.address === gpu && offer.type.id === type;
    const offer = unused.find((each) => isThere(each) && !found.includes(each));
    if (offer) found.push(offer);
  }
  return found;
}
