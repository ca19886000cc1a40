import { type CreationRequest, prepare } from "../engine/claims/prepare";
import { devicesByUuid } from "../engine/observe/lookup";
import type { Observation } from "../engine/observe/snapshot";
import { type Session, waitForOthers } from "../engine/session";
import { groupBy, present } from "../model/collections";
import { type Device, deviceWithUuid, isOwnedBy } from "../model/device";
import { Failure } from "../model/errors";
import { describeOwner } from "../model/owner";
import { findProfile, type Profile } from "../model/profile";
import { printable } from "../model/text";
import { unlimitedProfileOf } from "../planner/placement/reserves";
import { selectorOf, specOf } from "../planner/placement/selectors";
import { choiceOfSlice } from "../planner/placement/slices";
import { type Allocation, ownerOf, claimRefOf, type ResourceClaimRef } from "./allocations";
import { type OnDemandOffer, onDemandOffersOf } from "./on-demand-offers";

/** The devices that the records keep for one claim. */
export interface Reservation extends ResourceClaimRef {
  readonly uuids: readonly string[];
}

export function reservationsIn({ claims }: Observation): Reservation[] {
  const ours = claims.filter(({ role, owner }) => role === "reserved" && owner.kind === "kubernetes");
  return [...groupBy(ours, ({ owner }) => owner.id).values()].map((same) => ({
    ...claimRefOf(present(same[0]).owner),
    uuids: same.map(({ uuid }) => uuid),
  }));
}

export function isStillAllocated({ uid, uuids }: Reservation, allocation: Allocation | null): boolean {
  return allocation?.uid === uid && uuids.every((uuid) => allocation.grants.some((grant) => grant.uuid === uuid));
}

const REALLOCATE_HINT = "Delete the pod, so that its claim is allocated anew.";

function requestFor({ profile, gpu, type, uuid }: OnDemandOffer): CreationRequest {
  const choice = choiceOfSlice(type.id) ?? ({ by: "type", types: [type.id] } as const);
  const selector = { ...profile, gpus: [gpu.address], choice };
  return { selector, profile, spec: specOf(profile, "on-demand"), uuids: [uuid] };
}

/** For a device that is out of the kernel, as after a reboot. It goes by the record, which outlasts an edit of the profile. */
function requestToRecreate(device: Device, profiles: readonly Profile[]): CreationRequest {
  const selector = selectorOf(device, device.gpu === null ? findProfile(profiles, device.profile) : null);
  const gpus = device.gpu === null ? selector.gpus : [device.gpu];
  const profile = unlimitedProfileOf(device);
  return { selector: { ...selector, gpus }, profile, spec: present(device.record), uuids: [device.uuid] };
}

/** Makes a claim the owner of all its devices, and has them in the kernel; or changes nothing, and says why. */
export async function reserve(
  session: Session,
  node: string,
  profiles: readonly Profile[],
  allocation: Allocation,
): Promise<Device[]> {
  const owner = ownerOf(allocation);

  const find = (wanted: string | null): Device | undefined => deviceWithUuid(session.snapshot, wanted);

  waitForOthers(session, { gpus: [], uuids: allocation.grants.flatMap(({ uuid }) => uuid ?? []) });
  const missing = allocation.grants.flatMap(({ device: name, uuid, adminAccess }): CreationRequest[] => {
    if (adminAccess) throw new Failure("usage", "A vGPU has one user at a time, so adminAccess cannot be granted.");
    const device = find(uuid);
    if (device && !isOwnedBy(device, owner) && device.owners.length > 0) {
      const owners = printable(device.owners.map(describeOwner).join(" and "));
      throw new Failure("inUse", `The device ${name} belongs to ${owners}. ${REALLOCATE_HINT}`);
    }
    if (device?.record?.intent)
      throw new Failure("failed", `The device ${name} is still being worked on by its driver.`);
    if (device?.lifetime === "pool" || device?.lifetime === "on-demand") {
      return device.live ? [] : [requestToRecreate(device, profiles)];
    }
    // With its records lost, a claim's device is still the claim's.
    if (device?.live) return [];
    const offer = onDemandOffersOf(node, profiles, session.snapshot.gpus).find((each) => each.uuid === uuid);
    if (offer) return [requestFor(offer)];
    throw new Failure(
      "failed",
      `The device ${name} has gone from ${node}, or its GPU or profile has. ${REALLOCATE_HINT}`,
    );
  });

  const granted = allocation.grants.map(({ uuid }) => uuid ?? "");
  const there = granted.flatMap((uuid) => find(uuid) ?? []).filter(({ live }) => live);
  // Several containers may share a claim, so its devices need not be for one VM.
  const claimant = { role: "reserved", owner, bootId: null } as const;
  await prepare(session, { claimant, present: there, missing, unrelated: true });
  return devicesByUuid(session.snapshot, granted);
}
