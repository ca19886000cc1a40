import { present } from "../model/collections";
import type { Snapshot } from "../model/device";
import type { Profile } from "../model/profile";
import type { Spot } from "./options";
import type { Shortfall } from "./refusal";
import { placeRequest } from "./request";

export type StandbyPlacement =
  | { readonly placed: true; readonly places: readonly (Spot & { readonly parent: string | null })[] }
  | { readonly placed: false; readonly shortfall: Shortfall };

/** What to record for on-demand devices whose VM is off. They take no room, but must fit on the host when it is empty. */
export function placeStandby(snapshot: Snapshot, profile: Profile, count: number): StandbyPlacement {
  const placement = placeRequest({ ...snapshot, devices: [] }, [{ wish: profile, profile, count }], new Map());
  if (!placement.placed) return placement;
  return { placed: true, places: present(placement.spots[0]).map(({ gpu, type }) => ({ gpu, type, parent: null })) };
}
