import { requireProfile } from "../../config/load";
import { allocate } from "../../engine/claims/allocate";
import type { Claimant } from "../../engine/claims/claims";
import { prepare } from "../../engine/claims/prepare";
import { moveStandby } from "../../engine/claims/standby";
import { reasonOfDriverError } from "../../engine/execute/device-ops";
import { execute } from "../../engine/execute/execute";
import { reobserveWithout } from "../../engine/observe/observe";
import { refuse } from "../../engine/refusals";
import { type Session, waitOutGrace } from "../../engine/session";
import { pinnedNode } from "../../host/numa";
import { present, sum } from "../../model/collections";
import { type Device, deviceWithUuid, poolOf } from "../../model/device";
import { Failure } from "../../model/errors";
import type { Profile, ProfileSet } from "../../model/profile";
import { quote } from "../../model/text";
import type { DeviceEdit } from "../../model/vm";
import { freeDevicesOf } from "../../planner/placement/free-devices";
import { specOf } from "../../planner/placement/selectors";
import { type DeviceStep, labelOf } from "../../planner/steps";
import { editableVms } from "../../planner/vms/definitions";
import {
  candidateOf,
  displayOf,
  joinedRecord,
  needsRewrite,
  type Reshaping,
  surplusOf,
} from "../../planner/vms/reshape";
import { hypervisorOf } from "../../platforms";
import type { EditableVm } from "../../platforms/hypervisor";
import { attachmentOf } from "./edit";

// The steps of a change of a VM's devices that are taken under the host lock.

async function executeOrFail(session: Session, devices: readonly DeviceStep[]): Promise<void> {
  const stop = await execute(session, { devices });
  if (!stop || !("device" in stop.step)) return;
  const message = `Could not ${stop.step.action} ${labelOf(stop.step.device)}: ${stop.message}.`;
  throw new Failure(reasonOfDriverError(stop), message);
}

/** A pool may go beyond its count by the devices that a VM is about to give back to it. */
async function topUp(session: Session, profile: Profile, count: number, { leaving }: Reshaping): Promise<void> {
  const given = leaving.flatMap(({ device }) => (device?.owners.length === 1 ? device : []));
  const short = count - freeDevicesOf(session.snapshot, profile).length;
  if (profile.count === null || short <= 0 || short > poolOf(given, profile.name).length) return;
  const request = {
    selector: profile,
    profile: { name: profile.name, limit: profile.limit === null ? null : profile.limit + short },
    spec: specOf(profile, "pool"),
    uuids: Array<null>(short).fill(null),
  };
  await prepare(session, { claimant: null, present: [], missing: [request] });
}

/** Gets the devices of a plan ready, and returns the UUIDs of the new ones. Those are leased to `claimant`. */
export async function readyDevices(
  session: Session,
  vm: EditableVm,
  plan: Reshaping,
  declared: ProfileSet,
  claimant: Claimant,
): Promise<string[]> {
  const near = pinnedNode(session.host.files, vm.nodesets, vm.cpusets);
  const beside = plan.kept.flatMap(({ device }) => device ?? []);
  const uuids: string[] = [];
  // Where the hypervisor chooses UUIDs, a new device gets that of the one which it replaces.
  const more = Math.max(0, sum(plan.needed, ({ count }) => count) - plan.leaving.length);
  const next = hypervisorOf(vm).ownDevices?.nextUuids(session.host.files, vm, more);
  const chosen = next && [...plan.leaving.map(({ uuid }) => uuid), ...next];
  const freed = plan.leaving.flatMap(({ text, addresses }) => (text === undefined ? [] : addresses));
  if (freed.length > 0) await reobserveWithout(session, vm, freed);
  const homes = freed.flatMap((address) => session.snapshot.gpuOf(address) ?? []);
  waitOutGrace(plan.remade.flatMap((step) => ("device" in step ? step.device : [])));
  for (const { profile: name, count } of plan.needed) {
    const profile = requireProfile(declared, name);
    await topUp(session, profile, count, plan);
    const allocated = await allocate(session, claimant, {
      profile,
      count,
      near,
      beside,
      homes,
      uuids: chosen?.splice(0, count),
    });
    uuids.push(...allocated.map(({ uuid }) => uuid));
  }
  const unmet = plan.stranded.length > 0 && (await moveStandby(session, plan.stranded, declared.profiles));
  if (unmet) throw refuse(session, unmet, claimant.owner);
  // If the room has gone meanwhile, they are as well off where they are.
  if (plan.crowded.length > 0) await moveStandby(session, plan.crowded, declared.profiles, { now: true });
  await executeOrFail(session, plan.remade);
  return uuids;
}

/** Devices may have moved since the plan was made, so the edit is made from how they are now. */
export function editOf({ snapshot }: Session, planned: Reshaping, fresh: readonly Device[]): DeviceEdit {
  const current = (uuid: string): Device | null => deviceWithUuid(snapshot, uuid) ?? null;
  const plan = { ...planned, kept: planned.kept.map((named) => ({ ...named, device: current(named.uuid) })) };
  const rewritten = plan.kept.filter((named) => needsRewrite(plan, named));
  const kept = rewritten.map((named) => {
    const { uuid, addresses, device } = named;
    const profile = plan.target?.name ?? present(named.profile);
    const display = displayOf(plan, named);
    if (device) return attachmentOf(device, profile, snapshot, display);
    const handover = addresses.length > 0 ? ({ by: "address", addresses } as const) : ({ by: "uuid", uuid } as const);
    return { uuid, profile, handover, api: undefined, display };
  });
  const added = fresh.map((device, index) => {
    const display = index === 0 ? displayOf(plan, null) : plan.source?.display && "off";
    return attachmentOf(device, present(device.profile), snapshot, display);
  });
  return { remove: [...rewritten, ...plan.leaving], add: [...kept, ...added] };
}

/** Records the devices that join the profile, and takes the pool back to its count. */
export async function join(session: Session, { target, joining }: Reshaping): Promise<void> {
  if (!target) return;
  const current = (): Device[] => session.snapshot.devices.filter(({ uuid }) => joining.some((d) => d.uuid === uuid));
  const records = current().map((device) => joinedRecord(device, target, session.snapshot));
  await execute(session, { records: records.map((record) => ({ action: "adopt", record, why: null })) });
  await execute(session, { devices: surplusOf(target, session.snapshot) });
  const absent = current().filter(({ live, lifetime }) => !live && lifetime === "pool");
  await executeOrFail(
    session,
    absent.map((device) => {
      const to = present(candidateOf(device, target, session.snapshot));
      return { action: "restore", device, to, spec: present(device.record) };
    }),
  );
}

/** A hypervisor may drop a setting that it does not know, and the daemon must not then write it for ever. */
export function requireDisplay({ snapshot }: Session, vm: EditableVm, { add }: DeviceEdit): void {
  const attached = editableVms(snapshot).find(({ id }) => id === vm.id)?.attached ?? [];
  const asked = add.find(({ display = "off" }) => display !== "off");
  if (!asked || attached.some(({ uuid, display }) => uuid === asked.uuid && display === asked.display)) return;
  throw new Failure(
    "failed",
    `${quote(vm.name)} has its device, but ${vm.kind} did not keep its display. Upgrade ${vm.kind}, or take display out of the profile.`,
  );
}
