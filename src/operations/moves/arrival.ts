import { leaseOf } from "../../engine/claims/claims";
import { fleetOf } from "../../engine/claims/clones";
import { markTravelled } from "../../engine/claims/departures";
import type { Engine } from "../../engine/engine";
import { addJob } from "../../engine/jobs/jobs";
import { type Session, waitForOthers } from "../../engine/session";
import { present } from "../../model/collections";
import { type Device, isOwnedBy } from "../../model/device";
import type { Work } from "../../model/job";
import { sameName } from "../../model/text";
import { type DeviceEdit, notesDevice, type Run, typesOf, type Vm } from "../../model/vm";
import { isStale } from "../../planner/vms/definitions";
import { isDescribedBy } from "../devices/adopt";
import { devicesOf, requireUnclaimed } from "../vms/conflicts";
import { attachmentOf } from "../vms/edit";
import { hasItsMdevs } from "../vms/lifecycle";
import { provide } from "../vms/provide";

/** How long the devices of an announced guest wait for its start, which follows within seconds or never. */
const PATIENCE_MS = 60_000;

function expectArrival(
  { store, snapshot }: Session,
  vm: Vm,
  from: "host" | "file",
  arrival: Omit<Work & { kind: "arrival" }, "kind">,
): void {
  const leased = arrival.leased || store.jobs.find(vm, "arrival")?.leased === true;
  // A restore all but always goes on to its start, and a worker would only lengthen the guest's pause.
  const dueInMs = from === "host" && leased ? 0 : PATIENCE_MS;
  addJob(store, snapshot.now, vm, { kind: "arrival", ...arrival, leased }, { dueInMs, deadlineInMs: PATIENCE_MS });
}

/** How a guest's XML must change for it to run here. */
export interface Arrival {
  readonly edit: DeviceEdit;
  /** Null where the XML needs no change at all. */
  readonly run: Run | null;
}

/** New UUIDs, by the old, for those that mean something else on this host. */
function replacements(session: Session, vm: Vm): Map<string, string> {
  const { isCopy } = fleetOf(session, []);
  const isOwn = (device: Device): boolean => {
    if (isOwnedBy(device, vm)) return !isCopy(vm, device.uuid);
    const note = present(vm.attached.find(({ uuid }) => uuid === device.uuid));
    const fits = device.record ? sameName(device.profile ?? "", note.profile) : isDescribedBy(device, note);
    return fits && device.owners.length === 0;
  };
  const taken = session.snapshot.devices.filter((device) => notesDevice(vm, device.uuid) && !isOwn(device));
  return new Map(taken.map(({ uuid }) => [uuid, session.backend.newUuid()]));
}

function withUuids(vm: Vm, uuidOf: (old: string) => string): Vm {
  const renamed = <Each extends { uuid: string }>(each: Each): Each => ({ ...each, uuid: uuidOf(each.uuid) });
  const run = vm.run && { ...vm.run, devices: vm.run.devices.map(renamed) };
  return { ...vm, hostdevs: vm.hostdevs.map(uuidOf), attached: vm.attached.map(renamed), run };
}

/**
 * Before a guest comes from another host or from a saved state: places its devices wherever there is room for their
 * types, and leases them to it.
 */
export function admitVm(engine: Engine, sent: Vm, from: "host" | "file"): Promise<Arrival> {
  return engine.withLock(
    async (session) => {
      const unchanged = { edit: { remove: [], add: [] }, run: null };
      // The hypervisor is about to refuse a second guest of this identity, and the first must be left alone.
      if (session.snapshot.vms.some(({ id, pid }) => id === sent.id && pid !== null)) return unchanged;
      if (sent.attached.length === 0) {
        expectArrival(session, sent, from, { run: null, resumes: true, leased: false });
        return unchanged;
      }
      waitForOthers(session, { gpus: [], uuids: devicesOf(session, sent).map(({ uuid }) => uuid) });

      const replaced = replacements(session, sent);
      const uuidOf = (uuid: string): string => replaced.get(uuid) ?? uuid;
      const vm = withUuids(sent, uuidOf);
      const { now, claims } = session.snapshot;
      const claimant = leaseOf(vm, now);
      const isKept = claims.some(({ role, owner }) => (role === "lease" || role === "restart") && owner.id === vm.id);
      requireUnclaimed(session, vm, claimant);
      // What a record here says of a guest that has run elsewhere since is no evidence.
      const needs = { resumes: from === "file" || vm.run !== undefined, types: typesOf(vm), anywhere: true };
      const devices = await provide(session, vm, claimant, needs);

      const given = sent.attached.map((attachment) => ({
        ...attachment,
        device: present(devices.find(({ uuid }) => uuid === uuidOf(attachment.uuid))),
      }));
      const remove = given.filter((each) => replaced.has(each.uuid) || isStale(each));
      const add = remove.map(({ device, profile }) => attachmentOf(device, profile, session.snapshot));
      const run: Run | null =
        from === "file" && remove.length === 0
          ? null
          : {
              id: session.backend.newUuid(),
              devices: given.map(({ uuid, device }) => ({
                uuid: device.uuid,
                type: device.typeName,
                ...(replaced.has(uuid) && { was: uuid }),
              })),
            };
      // A migration has the note of its run to say that it resumes, and may yet turn out to be offline.
      expectArrival(session, vm, from, {
        run: run?.id ?? null,
        resumes: from === "file",
        leased: from === "host" || !isKept,
      });
      if (from === "host") await markTravelled(session, vm, devices);
      return { edit: { remove, add }, run };
    },
    { likelyWrites: !hasItsMdevs(engine.host.files, sent) },
  );
}
