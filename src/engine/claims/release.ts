import type { StoredClaim } from "../../model/claim";
import type { Device } from "../../model/device";
import type { VmRef } from "../../model/vm";
import { execute } from "../execute/execute";
import { collectGarbage } from "../execute/garbage";
import { resync } from "../observe/sync";
import type { Session } from "../session";
import { type Claimant, claimForRestart, replaceLeases } from "./claims";

/** Ends one owner's claims of a role, and nobody else's, and frees what that leaves unused. */
async function endClaims(
  session: Session,
  ownerId: string,
  role: StoredClaim["role"],
  last = false,
): Promise<string[]> {
  const ending = session.snapshot.claims.filter((claim) => claim.owner.id === ownerId && claim.role === role);
  await execute(session, { records: ending.map((claim) => ({ action: "unclaim", claim })) });
  return collectGarbage(session, [], { last });
}

/**
 * Undoes `prepare` for an owner that has stopped. Devices that its definition names stay its own.
 * With `last`, the snapshot may afterwards still show the devices that were freed. Returns what `collectGarbage` does.
 */
export const unprepare = (session: Session, ownerId: string, { last = false } = {}): Promise<string[]> =>
  endClaims(session, ownerId, "lease", last);

/** Ends an owner's reservation, which lasts through stops and reboots. */
export async function release(session: Session, ownerId: string): Promise<void> {
  await endClaims(session, ownerId, "reserved");
}

/** Passes devices from one lease to others, or with no `to` to whatever names them now. They are never free between. */
export async function transferLeases(
  session: Session,
  from: Claimant | null,
  to: readonly StoredClaim[],
): Promise<void> {
  replaceLeases(session.store, from?.owner.id ?? null, to);
  await resync(session, "claims");
}

/** Makes these the devices that are kept for a VM until it has started again. `alongside` joins the transaction. */
export async function holdForRestart(
  session: Session,
  vm: VmRef,
  devices: readonly Device[],
  alongside?: () => void,
): Promise<void> {
  const { store, snapshot } = session;
  store.transaction(() => {
    claimForRestart(store, vm, devices, snapshot.now);
    alongside?.();
  });
  await resync(session, "claims");
}
