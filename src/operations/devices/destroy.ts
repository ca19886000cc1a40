import { scopeOf } from "../../engine/busy";
import { reasonOfDriverError } from "../../engine/execute/device-ops";
import type { Engine } from "../../engine/engine";
import { execute } from "../../engine/execute/execute";
import { findDevice } from "../../engine/observe/lookup";
import { logInUse } from "../../engine/refusals";
import { waitForOthers, waitOutGrace } from "../../engine/session";
import { unique } from "../../model/collections";
import type { Device } from "../../model/device";
import { Failure } from "../../model/errors";
import { describeOwner, type OwnerKind } from "../../model/owner";
import { printable } from "../../model/text";
import { nounOf } from "../../platforms/owner-names";

const WAYS_OUT: Partial<Record<OwnerKind, string>> = {
  process: "Stop that process",
  assigned: "Unassign it",
  kubernetes: "Delete that claim",
};

function objection(device: Device, force: boolean, unreadable: readonly string[]): string | null {
  const { uuid, owners } = device;
  const [first] = owners;
  if (device.held && first) {
    const process = first.pid === null ? "" : `, pid ${first.pid}`;
    return `${uuid} is in use by ${printable(describeOwner(first))}${process}. Stop that ${nounOf(first)} first.`;
  }
  if (device.lifetime === "foreign") {
    return `${uuid} is foreign: something else made it. To take it over first: vgpuctl adopt ${uuid}`;
  }
  if (!first || force) return null;
  if (first.kind === "unknown")
    return `${uuid} may be owned, since ${unreadable.join("; ")}. Fix that, or add --force.`;
  const wayOut = WAYS_OUT[first.kind] ?? `Take it out of that ${nounOf(first)}`;
  return `${uuid} belongs to ${printable(owners.map(describeOwner).join(" and "))}. ${wayOut} first, or add --force.`;
}

export interface DestroyRequest {
  /** UUIDs, or enough of their starts. */
  readonly uuids: readonly string[];
  /** Even if a stopped VM or a label owns them. */
  readonly force: boolean;
}

export interface DestroyResult {
  readonly removed: readonly Device[];
  /** What stopped it partway. */
  readonly failure: Failure | null;
}

/** If any of the devices may not go, none does. */
export function destroy(engine: Engine, { uuids, force }: DestroyRequest): Promise<DestroyResult> {
  return engine.withLock(async (session) => {
    const devices = unique(uuids.map((prefix) => findDevice(session.snapshot, prefix)));
    waitForOthers(session, scopeOf(devices));
    const objections = devices.flatMap((device) => {
      const why = objection(device, force, session.snapshot.unreadable);
      if (why !== null) logInUse(session, device, `Cannot destroy ${device.uuid}`, why);
      return why ?? [];
    });
    if (objections.length > 0) throw new Failure("inUse", objections.join("\n"));
    const unfinished = devices.find(({ record }) => record?.intent);
    if (unfinished)
      throw new Failure("failed", `${unfinished.uuid} is still being worked on by its driver. Try again later.`);
    waitOutGrace(devices);

    const why = force ? "destroy --force" : "destroy";
    const stop = await execute(session, { devices: devices.map((device) => ({ action: "remove", device, why })) });
    if (!stop) return { removed: devices, failure: null };
    return {
      removed: devices.slice(
        0,
        devices.findIndex(({ uuid }) => uuid === stop.uuid),
      ),
      failure: new Failure(reasonOfDriverError(stop), `Could not remove ${stop.uuid}: ${stop.message}.`),
    };
  });
}
