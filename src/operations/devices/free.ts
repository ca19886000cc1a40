import { isBusy } from "../../engine/busy";
import { departedIn } from "../../engine/claims/departures";
import type { Engine } from "../../engine/engine";
import { collectGarbage } from "../../engine/execute/garbage";
import { isAlive } from "../../host/processes";
import type { Device } from "../../model/device";
import { Failure } from "../../model/errors";
import { isOverdue, type Job } from "../../model/job";
import { isProcess } from "../../model/owner";
import { garbageSteps } from "../../planner/leftovers";
import { processOfLease } from "../../platforms/processes";

/** Frees on-demand devices, and pool devices whose VM has left the host, once their processes and their grace have ended. */
export async function freeDevices(engine: Engine, job: Job<"free">): Promise<boolean> {
  const { backend } = engine;
  const isLeaving = job.deadlineMs !== null && !isOverdue(job, backend.now());
  if (isLeaving && backend.readInventory().vms.some(({ id }) => id === job.owner.id)) return false;
  return engine.withLock(async (session) => {
    await collectGarbage(session);
    const { store, snapshot, unremovable } = session;
    const departed = departedIn(snapshot);
    const left = snapshot.devices.filter(
      (device) =>
        job.uuids.includes(device.uuid) &&
        device.live &&
        (device.lifetime === "on-demand" || departed.includes(device) || device.owners.some(isProcess)),
    );
    const stuck = left.find(({ uuid }) => unremovable.has(uuid));
    if (stuck) throw new Failure("failed", `its driver would not remove ${stuck.uuid}. See: vgpuctl history`);

    // A VM or a container that has one of them now has a hook of its own to come.
    const { bootId, uptimeMs } = snapshot.now;
    const leases = snapshot.claims.filter(({ uuid, cgroup }) => cgroup && left.some((device) => device.uuid === uuid));
    const [heldBy] = [
      ...left
        .flatMap(({ owners }) => owners)
        .flatMap((owner) => (isProcess(owner) && isAlive(owner.id, bootId) ? owner.id : [])),
      ...leases.flatMap((lease) => processOfLease(session.host.files, lease, bootId) ?? []),
    ];
    const graceMs = Math.max(0, ...left.map((device) => device.graceMs));
    // A process may have ended since the snapshot. One that is ending may hold its device when /proc shows no holder.
    const due = garbageSteps(snapshot).map(({ device }) => device);
    const isUnsettled = (device: Device): boolean =>
      device.owners.some(isProcess) || due.includes(device) || isBusy(snapshot.busy, device);
    if (heldBy === undefined && graceMs === 0) return !left.some(isUnsettled);
    store.jobs.reschedule(job, { bootId, heldBy: heldBy ?? null, dueMs: uptimeMs + graceMs });
    return false;
  });
}
