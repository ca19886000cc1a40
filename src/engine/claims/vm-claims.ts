import { type Claim, targetOf } from "../../model/claim";
import { groupBy } from "../../model/collections";
import { namedByHand, type VmDefinition, type VmInventory } from "../../model/vm";

/**
 * What the VMs' definitions claim. Several devices may take turns on one VF, so a hostdev that vgpuctl wrote claims the
 * UUID that the VM's metadata notes for it, and not its address.
 */
export interface VmClaims {
  /** The claims on a UUID or an address. */
  on(this: void, source: string): Claim[];
  /** Those that vgpuctl did not write: hostdevs added by hand, and what a hypervisor may choose at a start. */
  readonly unmanaged: readonly Claim[];
  /** The PCI addresses of the hostdevs that vgpuctl wrote. */
  readonly notedAddresses: ReadonlySet<string>;
}

/** Claims by the UUID or the address that they name. One on a set of addresses is on no device. */
export const byTarget = (claims: readonly Claim[]): Map<string | null, Claim[]> =>
  groupBy(claims, ({ target }) =>
    target.by === "uuid" ? target.uuid : target.by === "address" ? target.address : null,
  );

// Every command does this for thousands of VMs, so it is one pass, and a claim is made only when it is asked for.
function indexOf({ vms, choices }: VmInventory): VmClaims {
  const running = new Set<string>();
  const naming = new Map<string, VmDefinition[]>();
  const byHand: [VmDefinition, string][] = [];
  const notedAddresses = new Set<string>();
  const add = (vm: VmDefinition, source: string): unknown => naming.get(source)?.push(vm) ?? naming.set(source, [vm]);
  vms.forEach((vm) => {
    if (vm.pid !== null) running.add(vm.id);
    let notedMdevs = 0;
    vm.attached.forEach(({ uuid, addresses }) => {
      add(vm, uuid);
      if (addresses.length > 0) addresses.forEach((address) => notedAddresses.add(address));
      else if (vm.hostdevs[notedMdevs] === uuid) notedMdevs++;
    });
    // Most VMs have no hostdevs but the mdevs that vgpuctl wrote.
    if (notedMdevs === vm.hostdevs.length) return;
    namedByHand(vm).forEach((source) => {
      add(vm, source);
      byHand.push([vm, source]);
    });
  });

  const claimOf = ({ id, kind, name }: VmDefinition, source: string): Claim => ({
    owner: { id, kind, name, running: running.has(id), pid: null },
    target: targetOf(source),
    held: false,
  });
  const chosen = byTarget(choices);
  return {
    on: (source) => (chosen.get(source) ?? []).concat((naming.get(source) ?? []).map((vm) => claimOf(vm, source))),
    unmanaged: [...choices, ...byHand.map(([vm, source]) => claimOf(vm, source))],
    notedAddresses,
  };
}

// A session looks at the host several times with one inventory.
const indexes = new WeakMap<VmInventory, VmClaims>();

export function claimsOfVms(inventory: VmInventory): VmClaims {
  const index = indexes.get(inventory) ?? indexOf(inventory);
  indexes.set(inventory, index);
  return index;
}
