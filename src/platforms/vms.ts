import { isAlive } from "../host/processes";
import { refOfVm } from "../model/vm";
import type { Hypervisor } from "./hypervisor";
import type { Platform } from "./platform";

// What is the same for the VMs of every hypervisor.

/** How long a lease waits for its VM to run. It ends a lease whose hook never came, as when the hypervisor died. */
const LEASE_PATIENCE_MS = 5 * 60_000;

export function vmPlatform({ kind, hook }: Hypervisor): Platform {
  return {
    kind,
    hook,
    holding: (_device, holders, { inventory }) =>
      holders.flatMap(({ pid }) => {
        const vm = inventory.vms.find((each) => each.pid === pid && each.kind === kind);
        return vm ? { ...refOfVm(vm), running: true, pid } : [];
      }),
    leaseStands({ owner, process, uptimeMs = 0 }, { inventory: { vms, unreadable }, now }) {
      if (vms.some(({ from, id }) => from === "running" && id === owner.id)) return true;
      if (process && !isAlive(process, now.bootId)) return false;
      return unreadable.length > 0 || now.uptimeMs - uptimeMs < LEASE_PATIENCE_MS;
    },
  };
}
