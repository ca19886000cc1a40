import { refuse } from "../../engine/refusals";
import type { Session } from "../../engine/session";
import { isOwnedBy, type Snapshot } from "../../model/device";
import { isWhole } from "../../model/gpu";
import { quote, someOf } from "../../model/text";
import { namedByHand, type Vm } from "../../model/vm";
import { labelOf } from "../../planner/steps";
import { type UnmetRequest, unmetRequest } from "../../planner/unmet-request";

/** A hypervisor unbinds a card that its VM names whole, and would take it from under the guests that run on it. */
export function guestsOnNamedCard({ devices }: Snapshot, vm: Vm): UnmetRequest | null {
  const asksForVgpu = (address: string): boolean =>
    vm.entries?.some(({ isVgpu, addresses }) => isVgpu && addresses.includes(address)) ?? false;
  for (const address of namedByHand(vm).filter((source) => !asksForVgpu(source))) {
    const inUse = devices.filter(
      (device) =>
        device.live?.gpu === address && device.held && !isWhole({ id: device.type }) && !isOwnedBy(device, vm),
    );
    if (inUse.length === 0) continue;
    const message = `${quote(vm.name)} names ${address} whole, and that is in use by ${someOf(inUse.map(labelOf))}`;
    return unmetRequest("inUse", null, message, `To empty it: vgpuctl drain ${address} --wait`);
  }
  return null;
}

export function requireNoGuestsOnNamedCards(session: Session, vm: Vm): void {
  const conflict = guestsOnNamedCard(session.snapshot, vm);
  if (conflict) throw refuse(session, conflict, vm);
}
