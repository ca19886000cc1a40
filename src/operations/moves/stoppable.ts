import type { View } from "../../engine/session";
import { present, sum } from "../../model/collections";
import { isOwnedBy } from "../../model/device";
import { Failure, type Reason } from "../../model/errors";
import { isWhole } from "../../model/gpu";
import { formatSize } from "../../model/quantities";
import { offeredAt } from "../../model/slice";
import { asClause, didYouMean, printable, quote } from "../../model/text";
import { type VmRef } from "../../model/vm";
import { guestControlOf } from "../../platforms";
import { isCalled } from "../../platforms/owner-names";

/** How running VMs may be moved. */
export interface Permissions {
  readonly restart: boolean;
  /** It is preferred to a restart. */
  readonly pause: boolean;
  /** VMs to leave running where they are, by name or by their hypervisor's id. */
  readonly keep: readonly string[];
}

/** Whether a VM is one of these, each a name or its hypervisor's id. */
export const isNamedIn = (typed: readonly string[], vm: VmRef): boolean => typed.some((each) => isCalled(vm, each));

/** A slip in `--keep` must not restart the very VM that was to be spared. */
export function requireKnownVms({ snapshot }: View, keep: readonly string[]): void {
  const owners = snapshot.devices.flatMap((device) => device.owners);
  const unknown = keep.find((typed) => !owners.some((vm) => isNamedIn([typed], vm)));
  if (unknown !== undefined) {
    const guess = didYouMean(
      unknown,
      owners.map(({ name }) => name),
    );
    throw new Failure("usage", `No VM ${quote(unknown)} has a device here.${guess}`);
  }
}

/** Why a VM goes on running where it is. */
export class VmStays extends Failure {
  constructor(
    readonly vm: VmRef,
    readonly cannot: "paused" | "restarted",
    readonly why: string,
    reason: Reason = "inUse",
  ) {
    super(reason, `${printable(vm.name)} cannot be ${cannot}: ${asClause(why)}.`);
  }
}

/** Which VMs one command may pause or restart. It learns from those that turn out to stay. */
export class Stoppable {
  private readonly refusals: VmStays[] = [];

  constructor(private readonly allowed: Permissions) {}

  learn(refusal: VmStays): void {
    this.refusals.push(refusal);
  }

  /** Why it was not restarted; null if it may be tried. */
  restartRefusalOf({ id }: VmRef): VmStays | null {
    return this.refusals.find(({ vm, cannot }) => vm.id === id && cannot === "restarted") ?? null;
  }

  mayStop(vm: VmRef): boolean {
    return !isNamedIn(this.allowed.keep, vm) && !this.restartRefusalOf(vm);
  }

  /** Null if it may be tried, or if pausing was not asked for. */
  pauseRefusalOf({ snapshot }: View, vm: VmRef): VmStays | null {
    if (!this.allowed.pause) return null;
    if (!guestControlOf(vm)) return new VmStays(vm, "paused", `vgpuctl does not save ${vm.kind} VMs`);
    const isPassedThrough = snapshot.devices.some(
      (device) => device.live && isWhole({ id: device.type }) && isOwnedBy(device, vm),
    );
    return isPassedThrough
      ? new VmStays(vm, "paused", "the state of a whole GPU cannot be saved")
      : (this.refusals.find((each) => each.vm.id === vm.id && each.cannot === "paused") ?? null);
  }

  mayPause(view: View, vm: VmRef): boolean {
    return this.allowed.pause && this.pauseRefusalOf(view, vm) === null;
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
    throw new VmStays(
      vm,
      "paused",
      `saving it needs ${formatSize(neededMiB)} in ${printable(folder)}, which has ${free} free`,
    );
  }
}
