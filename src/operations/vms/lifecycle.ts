import { isBusy } from "../../engine/busy";
import { leaseOf } from "../../engine/claims/claims";
import { departedIn, markTravelled } from "../../engine/claims/departures";
import { holdForRestart, unprepare } from "../../engine/claims/release";
import type { Engine } from "../../engine/engine";
import { addJob, endJob, isHeld } from "../../engine/jobs/jobs";
import { Refusal, refuse } from "../../engine/refusals";
import { type Session, Wait, waitForOthers } from "../../engine/session";
import type { Files } from "../../host/files";
import { PCI_DEVICES } from "../../host/pci";
import { ownProcess } from "../../host/processes";
import { isPciAddress } from "../../model/address";
import type { Device } from "../../model/device";
import { Failure } from "../../model/errors";
import { isOverdue } from "../../model/job";
import { isProcess } from "../../model/owner";
import { quote } from "../../model/text";
import { isRunning, namedByHand, typesOf, type Vm, type VmRef } from "../../model/vm";
import { type UnmetRequest, unmetRequest } from "../../planner/unmet-request";
import { controlOf, isSaved } from "../../platforms";
import { mdevExists, startDefined } from "../../schemes/mdev/mdevctl";
import { cancelArrival } from "../moves/arrival-expiry";
import { devicesOf, requireUnclaimed } from "./conflicts";
import { COLD_START, provide } from "./provide";
import { moveToRoom, requireCurrentDefinition } from "./start-again";

/** A hook is killed after 150 s, and must have time left to make the devices. */
const START_PATIENCE_MS = 120_000;

function graceTooLong(vm: Vm, graceMs: number): UnmetRequest {
  const seconds = Math.ceil(graceMs / 1000);
  const message = `No room for ${quote(vm.name)} yet: a device in its way has ${seconds} s of grace left, and a start cannot wait that long`;
  return unmetRequest("noRoom", null, message, `Start it again in ${seconds} s, or lower grace in config.yaml.`);
}

/**
 * Whether a VM is started with the note of an earlier run. Only that tells of a revert to a running snapshot. An offline
 * migration leaves the note in the definition, where it stands for no guest.
 */
const isResumingGuest = ({ snapshot }: Session, { id, run }: Vm): boolean =>
  run !== undefined && !snapshot.vms.some((vm) => vm.id === id && vm.from === "defined" && vm.run?.id === run.id);

/** Before a VM starts: every device that it names is in the kernel and leased to it, or none is. */
export async function prepareVm(engine: Engine, vm: Vm, starter: number | null = null): Promise<Device[]> {
  const { files } = engine.host;
  const deadline = performance.now() + START_PATIENCE_MS;
  let restores = isSaved(files, vm);
  await startDefined(engine.host, vm.hostdevs);

  return engine.withLock(
    async (session) => {
      const { now } = session.snapshot;
      const claimant = { ...leaseOf(vm, now), process: starter ? ownProcess(starter, now.bootId)?.id : null };
      waitForOthers(session, { gpus: [], uuids: devicesOf(session, vm).map(({ uuid }) => uuid) });
      const { jobs } = session.store;
      const arrival = jobs.find(vm, "arrival");
      // This work starts again after a wait, when the job has ended.
      restores ||= arrival?.resumes === true && !isOverdue(arrival, now);
      const resuming = restores || isResumingGuest(session, vm);
      if (resuming) endJob(session.store, arrival);
      else if (arrival) await cancelArrival(session, arrival);
      // Someone else is starting a VM that we owe a start, so what was kept for that gives way to what it needs now.
      const owed = jobs.find(vm, "start");
      const superseded = owed && !isHeld(owed, now) ? owed : null;
      if (superseded) await holdForRestart(session, vm, []);
      if (!resuming) await requireCurrentDefinition(session, vm, claimant);
      requireUnclaimed(session, vm, claimant);
      try {
        const needs = resuming ? { ...COLD_START, resumes: true, types: typesOf(vm) } : COLD_START;
        const devices = await provide(session, vm, claimant, needs);
        for (const job of [superseded, jobs.find(vm, "repair")]) endJob(session.store, job);
        return devices;
      } catch (error) {
        const graceMs = error instanceof Wait && "graceMs" in error.until ? error.until.graceMs : 0;
        const tooLong = graceMs > 0 && performance.now() + graceMs > deadline;
        if (tooLong || error instanceof Failure) await unprepare(session, vm.id);
        const moved = error instanceof Refusal && !resuming ? await moveToRoom(session, vm) : null;
        if (moved) throw moved;
        throw tooLong ? refuse(session, graceTooLong(vm, graceMs), vm) : error;
      }
    },
    { likelyWrites: !hasItsMdevs(files, vm) },
  );
}

export const hasItsMdevs = (files: Files, vm: Vm): boolean => vm.attached.every(({ uuid }) => mdevExists(files, uuid));

/** The VM has stopped as we asked. It is started again, unless it took so long that the stop is the operator's own. */
function noteStopped({ store, snapshot: { now } }: Session, vm: Vm): void {
  const job = store.jobs.find(vm, "start");
  if (!job || job.deadlineMs === null) return;
  if (!job.saves && job.bootId === now.bootId && isOverdue(job, now) && !isHeld(job, now)) endJob(store, job);
  else store.jobs.reschedule(job, { deadlineMs: null });
}

/** A hypervisor drops the definition of a VM that has left right after its hook, if it does so at all. */
const UNDEFINE_PATIENCE_MS = 10_000;

/** After a VM has stopped, or has failed to start. */
export function unprepareVm(engine: Engine, vm: Vm, { migrated = false } = {}): Promise<void> {
  return engine.withLock(async (session) => {
    if (!isRunning(session.snapshot.vms, vm)) noteStopped(session, vm);
    if (migrated) await markTravelled(session, vm, devicesOf(session, vm));
    const refused = await unprepare(session, vm.id, { last: true });
    const { snapshot, store } = session;
    const departed = departedIn(snapshot);
    const waits = (device: Device): boolean =>
      (device.lifetime === "on-demand" || departed.includes(device)) &&
      (device.graceMs > 0 ||
        device.owners.some(isProcess) ||
        refused.includes(device.uuid) ||
        isBusy(snapshot.busy, device));
    const uuids = devicesOf(session, vm).flatMap((device) => (migrated || waits(device) ? device.uuid : []));
    if (uuids.length > 0)
      addJob(store, snapshot.now, vm, { kind: "free", uuids }, migrated ? { deadlineInMs: UNDEFINE_PATIENCE_MS } : {});
  });
}

/** What a VM's hook and its hypervisor would do at its start, as far as they can refuse. For a dry run. */
export async function tryStart(engine: Engine, vm: VmRef): Promise<void> {
  controlOf(vm).checkRestart(engine.host.files, vm);
  const { vms } = engine.backend.readInventory();
  const next = vms.find(({ id, from }) => id === vm.id && from === "defined");
  if (!next) return;
  const known = new Set((await prepareVm(engine, next)).map(({ uuid }) => uuid));
  const missing = namedByHand(next).find((source) =>
    isPciAddress(source) ? !engine.host.files.exists(`${PCI_DEVICES}/${source}`) : !known.has(source),
  );
  if (missing !== undefined) throw new Failure("inUse", `it names ${missing}, which is not there`);
}
