import { setImmediate } from "node:timers/promises";
import { scopeOf } from "../../engine/busy";
import { standInId, standInLease } from "../../engine/claims/claims";
import { fleetOf } from "../../engine/claims/clones";
import { transferLeases } from "../../engine/claims/release";
import type { Engine } from "../../engine/engine";
import { collectGarbage } from "../../engine/execute/garbage";
import { devicesByUuid } from "../../engine/observe/lookup";
import { warningsFor } from "../../engine/observe/views";
import { Refusal } from "../../engine/refusals";
import { type Session, waitForOthers } from "../../engine/session";
import { present } from "../../model/collections";
import type { Device, Snapshot } from "../../model/device";
import { Failure } from "../../model/errors";
import { eventOf } from "../../model/event";
import type { ProfileSet } from "../../model/profile";
import type { DeviceEdit } from "../../model/vm";
import { namedDevicesOf } from "../../planner/vms/definitions";
import { changesNothing, type Fleet, type Reshaping } from "../../planner/vms/reshape";
import type { EditableVm } from "../../platforms/hypervisor";
import { hookWarnings, requireGraphics, type VmEdit } from "./edit";
import { performEdit } from "./perform-edit";
import { editOf, join, readyDevices, requireDisplay } from "./reshape-devices";

export interface Reshaped extends VmEdit {
  readonly changed: boolean;
}

export interface ReshapeRequest {
  readonly vm: EditableVm;
  decide(this: void, fleet: Fleet): Reshaping;
}

/** The result for a VM that was not edited, because the signal came first. */
export const STOPPED = new Failure("failed", "Stopped.");

interface Prepared {
  readonly vm: EditableVm;
  readonly plan: Reshaping;
  readonly fresh: readonly Device[];
  readonly edit: DeviceEdit;
  readonly snapshot: Snapshot;
}

interface Edited extends Prepared {
  finalUuid(this: void, uuid: string): string;
}

/** Ends the lease that holds new devices between choosing them and a VM naming them. A process has one at a time. */
async function endStandInLease(session: Session): Promise<void> {
  const id = standInId(session.snapshot.now);
  const lease = session.snapshot.claims.find(({ owner }) => owner.id === id);
  if (!lease) return;
  await transferLeases(session, lease, []);
  await collectGarbage(session);
}

async function prepareEdit(session: Session, { vm, decide }: ReshapeRequest, declared: ProfileSet): Promise<Prepared> {
  waitForOthers(session, scopeOf(namedDevicesOf(vm, session.snapshot).flatMap(({ device }) => device ?? [])));
  const plan = decide(fleetOf(session, declared.profiles));
  if (plan.source) requireGraphics(vm, plan.source);
  const uuids = await readyDevices(session, vm, plan, declared, standInLease(vm.kind, vm.name, session.snapshot.now));
  const fresh = devicesByUuid(session.snapshot, uuids);
  return { vm, plan, fresh, edit: editOf(session, plan, fresh), snapshot: session.snapshot };
}

async function makeEdit(engine: Engine, prepared: Prepared): Promise<Edited> {
  const { vm, edit, snapshot } = prepared;
  const isEmpty = edit.remove.length + edit.add.length === 0;
  return { ...prepared, finalUuid: isEmpty ? (uuid) => uuid : await performEdit(engine, vm, edit, snapshot) };
}

async function finishEdit(session: Session, edited: Edited): Promise<Edited> {
  const { vm, plan, edit, finalUuid } = edited;
  for (const { text } of edit.remove)
    if (text)
      session.store.history.add(eventOf("replaced", { owner: vm, profile: plan.target?.name, detail: `from ${text}` }));
  await join(session, plan);
  await collectGarbage(session);
  requireDisplay(session, vm, { ...edit, add: edit.add.map((added) => ({ ...added, uuid: finalUuid(added.uuid) })) });
  return edited;
}

function resultOf({ host }: Engine, { vm, plan, fresh, snapshot, finalUuid }: Edited): Reshaped {
  const uuids = [...plan.kept, ...fresh].map(({ uuid }) => finalUuid(uuid));
  const changed = !changesNothing(plan);
  const ofHook = changed && plan.source ? hookWarnings(host, vm, plan.source) : [];
  return { vm: vm.name, running: vm.running, uuids, changed, warnings: [...warningsFor(snapshot, fresh), ...ofHook] };
}

/** Takes one step for each VM that has not failed yet. */
export async function eachVm<Before, After>(
  vms: readonly (Before | Failure)[],
  step: (vm: Before) => After | Failure | Promise<After>,
): Promise<(After | Failure)[]> {
  const results: (After | Failure)[] = [];
  for (const vm of vms) {
    try {
      results.push(vm instanceof Failure ? vm : await step(vm));
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      results.push(error);
    }
  }
  return results;
}

/**
 * Changes VMs' devices, each in one edit, and returns each one's result. Call it inside `editingVms`. New devices are
 * found first and old ones are given up last, so a VM that cannot have what is asked keeps what it has. The VMs share
 * each look at the host, so none may depend on what another gives up.
 */
export async function reshapeAll(
  engine: Engine,
  requests: readonly (ReshapeRequest | Failure)[],
  declared: ProfileSet,
  signal?: AbortSignal,
): Promise<(Reshaped | Failure)[]> {
  let edited: (Edited | Failure)[];
  try {
    const prepared = await engine.withLock(async (session) => {
      // This work starts again after a wait.
      await endStandInLease(session);
      return eachVm(requests, (request) => prepareEdit(session, request, declared));
    });
    edited = await eachVm(prepared, async (each) => {
      // Node delivers a signal only between turns of its event loop.
      if (signal) await setImmediate();
      return signal?.aborted ? STOPPED : makeEdit(engine, each);
    });
  } catch (error) {
    await engine.withLock(endStandInLease);
    throw error;
  }
  if (edited.some((each) => each instanceof Failure || !changesNothing(each.plan))) {
    edited = await engine.withLock(async (session) => {
      await endStandInLease(session);
      return eachVm(edited, (each) => finishEdit(session, each));
    });
  }
  const results = await eachVm(edited, (each) => resultOf(engine, each));
  return Promise.all(results.map(async (each) => (each instanceof Refusal ? each.withAdvice() : each)));
}

/** As `reshapeAll`, for one VM. It throws if that fails. */
export async function reshape(
  engine: Engine,
  vm: EditableVm,
  declared: ProfileSet,
  decide: ReshapeRequest["decide"],
): Promise<Reshaped> {
  const [result] = await reshapeAll(engine, [{ vm, decide }], declared);
  if (result instanceof Failure) throw result;
  return present(result);
}
