import { present, unique } from "../../model/collections";
import { type Device } from "../../model/device";
import type { Gpu } from "../../model/gpu";
import { type Profile, type DeviceSelector, selectorForTypes } from "../../model/profile";
import { candidatesFor } from "./candidates";
import { choiceOfSlice } from "./slices";
import type { Spec } from "../steps";

// What a profile or a recorded device asks of a place.

/** A stopped VM can take another type, and one whose definition can be rewritten another address too. */
export type Leeway = "none" | "type" | "type-and-address";

export function specOf(profile: Profile, lifetime: Spec["lifetime"]): Spec {
  const exclusive = profile.policy === "exclusive";
  return { lifetime, profile: profile.name, pinned: false, exclusive, attributes: profile.attributes };
}

/** A recorded device can go to another GPU, but keeps its type. */
export function selectorOf(device: Device, profile: Profile | null): DeviceSelector {
  const record = present(device.record);
  return {
    ...(profile ?? selectorForTypes([])),
    choice: choiceOfSlice(record.type) ?? { by: "type", types: [record.typeName] },
    policy: record.exclusive ? "exclusive" : profile?.policy === "spread" ? "spread" : "pack",
    attributes: record.attributes,
    together: undefined,
    named:
      device.owners.length === 0 || device.handover.by === "cdi"
        ? undefined
        : device.handover.by === "uuid"
          ? { by: "uuid" }
          : { by: "address", parent: device.parent },
  };
}

/** As `selectorOf`, but a pool device whose card no longer offers its type may become any that its profile allows. */
export function selectorAfterSwap(
  device: Device,
  profile: Profile | null,
  gpus: readonly Gpu[],
  leeway: Leeway,
): DeviceSelector {
  const selector = selectorOf(device, profile);
  const atHome = candidatesFor(selector, gpus).some(({ gpu }) => gpu.address === device.gpu);
  if (leeway === "none" || !profile || device.lifetime !== "pool" || device.live || atHome) return selector;
  if (selector.choice.by === "slice")
    return profile.choice.by === "slice" ? { ...selector, choice: profile.choice } : selector;
  const others = candidatesFor(profile, gpus).sort((a, b) => a.rank - b.rank);
  const types = unique([present(device.record).typeName, ...others.map(({ type }) => type.name)]);
  return { ...selector, choice: { by: "type", types }, named: leeway === "type" ? selector.named : undefined };
}
