import type { Engine } from "../../engine/engine";
import { relocate } from "../../engine/relocate";
import { isAlive, ownProcessId } from "../../host/processes";
import { leaseOf } from "../../engine/allocation/claims";
import { transferLeases } from "../../engine/allocation/release";
import type { View } from "../../engine/session";
import { guestControlOf, hypervisorOf } from "../../hypervisors";
import { SHUT_OFF } from "../../hypervisors/hypervisor";
import { present, sum } from "../../model/collections";
import { isOwnedBy, type Moment } from "../../model/device";
import { Failure } from "../../model/errors";
import { isWhole } from "../../model/gpu";
import { formatSize } from "../../model/quantities";
import { offeredAt } from "../../model/slice";
import { asClause, printable } from "../../model/text";
import { type VmRef } from "../../model/vm";
import type { Relocation } from "../../planner/moves/rebalance";
import { LASTING } from "../../state/boot-state";
import { VmEntries } from "../../state/vm-entries";
import { movingDevices } from "../vms/edit";
import { tryEachVm } from "../vms/try-each";

/** A VM that goes on running, because it cannot be saved. */
export class CannotPause extends Failure {
  constructor(
    readonly vm: VmRef,
    readonly why: string,
  ) {
    super("inUse", `${printable(vm.name)} cannot be paused: ${asClause(why)}.`);
  }
}

/** Which VMs one command may pause. It learns from those that could not be saved. */
export class Pausable {
  private readonly refusals = new Map<string, CannotPause>();

  constructor(private readonly allowed: boolean) {}

  learn(refusal: CannotPause): void {
    this.refusals.set(refusal.vm.id, refusal);
  }

  /** Null if it may be tried, or if pausing was not asked for. */
  refusalOf({ snapshot }: View, vm: VmRef): CannotPause | null {
    if (!this.allowed) return null;
    if (!guestControlOf(vm)) return new CannotPause(vm, `vgpuctl does not save ${vm.kind} VMs`);
    const isPassedThrough = snapshot.devices.some(
      (device) => device.live && isWhole({ id: device.type }) && isOwnedBy(device, vm),
    );
    return isPassedThrough
      ? new CannotPause(vm, "the state of a whole GPU cannot be saved")
      : (this.refusals.get(vm.id) ?? null);
  }

  in(view: View): (vm: VmRef) => boolean {
    return (vm) => this.allowed && this.refusalOf(view, vm) === null;
  }
}

const MIB = 1024 * 1024;
/** For the emulated devices' state, and so that the disk is not left quite full. */
const MARGIN_MIB = 256;

/** Checks that there is disk space for VMs that are saved at one time: their memory, and that of their vGPUs. */
export function requireSpace({ host, snapshot }: Pick<View, "host" | "snapshot">, vms: readonly VmRef[]): void {
  let neededMiB = MARGIN_MIB;
  for (const vm of vms) {
    const { folder, freeBytes, memoryBytes } = present(guestControlOf(vm)).spaceToSave(host, vm);
    const vgpuMiB = sum(snapshot.devices, (device) =>
      device.live && isOwnedBy(device, vm) ? (offeredAt(snapshot.gpus, device)?.type.memoryMiB ?? 0) : 0,
    );
    neededMiB += Math.ceil(memoryBytes / MIB) + vgpuMiB;
    if (neededMiB * MIB <= freeBytes) continue;
    const free = formatSize(Math.floor(freeBytes / MIB));
    throw new CannotPause(
      vm,
      `saving it needs ${formatSize(neededMiB)} in ${printable(folder)}, which has ${free} free`,
    );
  }
}

/** A VM that a command has set out to save, and is to resume. */
interface OwedResume {
  readonly vm: VmRef;
  /** The id of that command's process; null once it has given up. */
  readonly by: string | null;
  readonly since: Moment;
  /** Where its moving devices were. */
  readonly places: readonly { readonly uuid: string; readonly gpu: string; readonly type: string }[];
}

// A saved guest outlasts a power cut, so its entry does too.
const OWED_RESUMES = new VmEntries<OwedResume>({ name: "pause" }, LASTING);

/** A save that a killed command had just asked for has begun by then, or never will. */
const SAVE_BEGINS_WITHIN_MS = 30_000;

/** Call before saving a VM, so that the next command resumes it if this one ends first. */
export function notePause(engine: Engine, vm: VmRef, moves: readonly Relocation[]): void {
  const since = engine.backend.now();
  const places = moves
    .filter((move) => move.vm?.id === vm.id)
    .map(({ device: { uuid }, from }) => ({ uuid, gpu: from.gpu.address, type: from.type.id }));
  OWED_RESUMES.write(engine.host, { vm, by: ownProcessId(since.bootId), since, places });
}

/** Call when a command is done with a VM. A guest that is still saved is left to the next command. */
export function endPause(engine: Engine, vm: VmRef, resumed: boolean): void {
  const owed = OWED_RESUMES.read(engine.host, vm);
  if (owed && !resumed && isSaved(engine, vm)) OWED_RESUMES.write(engine.host, { ...owed, by: null });
  else OWED_RESUMES.remove(engine.host, vm);
}

const isSaved = ({ host }: Engine, vm: VmRef): boolean => hypervisorOf(vm).savedState?.(host.files, vm) === "complete";

function interruptedPauses(engine: Engine): OwedResume[] {
  return OWED_RESUMES.all(engine.host).filter(({ by }) => by === null || !isAlive(by, engine.backend.now().bootId));
}

function putBack(engine: Engine, { vm, places }: OwedResume): Promise<void> {
  return movingDevices(engine, async (session) => {
    for (const place of places) {
      const to = offeredAt(session.snapshot.gpus, place);
      if (!to) continue;
      await relocate(session, place.uuid, { to });
      await transferLeases(session, null, [{ ...leaseOf(vm, session.snapshot.now), uuid: place.uuid }]);
    }
  });
}

/** Returns what the operator should know, if anything. It fails while the guest is saved and does not resume. */
async function finish(engine: Engine, owed: OwedResume): Promise<string | null> {
  const { vm, since } = owed;
  const now = engine.backend.now();
  const definitions = engine.backend.readInventory().vms.filter(({ id }) => id === vm.id);
  if (definitions.some(({ inTransit, pid }) => inTransit && pid !== null)) return null;
  const isOff = definitions.length > 0 && (await engine.backend.vmState(vm)) === SHUT_OFF;
  if (!isOff && now.bootId === since.bootId && now.uptimeMs - since.uptimeMs < SAVE_BEGINS_WITHIN_MS) return null;

  const resumes = isOff && isSaved(engine, vm);
  if (resumes) {
    // A session finishes the move itself.
    await movingDevices(engine, () => Promise.resolve());
    await engine.executeOnVm({ action: "resume", vm }).catch(async (error: unknown) => {
      if (!(error instanceof Failure)) throw error;
      await putBack(engine, owed);
      await engine.executeOnVm({ action: "resume", vm });
    });
  }
  endPause(engine, vm, true);
  const cutOff = isOff && !resumes && now.bootId !== since.bootId;
  return cutOff ? `${printable(vm.name)} is OFF: it was running, and not saved, when the host went down.` : null;
}

/**
 * Resumes the guests that a killed command or a power cut has left saved, and returns what went wrong. One that does
 * not resume is owed until it does. It is added to `failed`, by its id, and one that is there already is left alone.
 */
export async function finishPauses(engine: Engine, failed = new Map<string, string>()): Promise<string[]> {
  const owedNow = interruptedPauses(engine);
  for (const id of failed.keys()) if (!owedNow.some(({ vm }) => vm.id === id)) failed.delete(id);
  if (owedNow.length === 0) return [];
  return engine.exclusively("restarts", {}, async () => {
    const notes: string[] = [];
    await tryEachVm(
      interruptedPauses(engine),
      failed,
      async (owed) => {
        const note = await finish(engine, owed);
        if (note !== null) notes.push(note);
      },
      ({ message }, { vm }) => `${printable(vm.name)} was paused for a move, and has not resumed: ${message}`,
    );
    return [...notes, ...failed.values()];
  });
}
