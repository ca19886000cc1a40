import { ownProcess } from "../../host/processes";
import type { StoredClaim } from "../../model/claim";
import { present } from "../../model/collections";
import { type Device, deviceWithUuid, type Moment, type Snapshot } from "../../model/device";
import { type OwnerKind, STAND_IN } from "../../model/owner";
import { accountOf } from "../../model/team";
import { refOfVm, type VmRef } from "../../model/vm";
import type { RecordStep } from "../../planner/steps";
import type { Store } from "../../state/store";

/** A claim that has yet to be given its device. */
export type Claimant = Omit<StoredClaim, "uuid">;

export const leaseOf = (owner: StoredClaim["owner"], now: Moment): Claimant => ({
  role: "lease",
  owner: { ...refOfVm(owner), ...accountOf(owner) },
  ...now,
});

export const standInId = ({ bootId }: Moment): string => present(ownProcess(process.pid, bootId)).id + STAND_IN;

/** A lease that this process holds for a VM or container which does not name its devices yet, or is not running. */
export const standInLease = (kind: OwnerKind, name: string, now: Moment): Claimant =>
  leaseOf({ id: standInId(now), kind, name }, now);

export const labelClaimant = (name: string): Claimant => ({
  role: "assigned",
  owner: { id: `label:${name}`, kind: "assigned", name },
  bootId: null,
});

export const claimSteps = (claimant: Claimant, uuids: readonly string[]): RecordStep[] =>
  uuids.map((uuid) => ({ action: "claim", claim: { ...claimant, uuid } }));

export function writeClaimStep(
  store: Store,
  { action, claim }: RecordStep & { claim: StoredClaim },
  snapshot: Snapshot,
): void {
  if (action === "claim") return store.claim(claim);
  store.unclaim(claim);
  // The driver may still be cleaning up after the VM, so its grace begins.
  const record = deviceWithUuid(snapshot, claim.uuid)?.record;
  if (record && claim.role !== "assigned") store.put({ ...record, releasedAt: snapshot.now });
}

/** Replaces one holder's leases with another's. The devices stay promised throughout, so this is no step of its own. */
export function replaceLeases(store: Store, fromId: string | null, to: readonly StoredClaim[]): void {
  store.transaction(() => {
    if (fromId !== null) dropClaims(store, fromId, "lease");
    for (const claim of to) store.claim(claim);
  });
}

export function claimForRestart(store: Store, vm: VmRef, devices: readonly Device[], now: Moment): void {
  dropClaims(store, vm.id, "restart");
  for (const { uuid } of devices) store.claim({ ...leaseOf(vm, now), role: "restart", uuid });
}

export function dropClaims(store: Store, ownerId: string, role: StoredClaim["role"]): void {
  for (const claim of store.claims()) if (claim.role === role && claim.owner.id === ownerId) store.unclaim(claim);
}

/** For claims that protect nothing any more, so their end is no step and begins no grace. */
export function dropLapsedClaims(store: Store, claims: readonly StoredClaim[]): void {
  for (const claim of claims) store.unclaim(claim);
}
