import type { Claim } from "../../model/claim";
import { type Config, settingsFor } from "../../model/config";
import type { DeviceRecord, LiveDevice } from "../../model/device";
import { type Gpu, isWhole, WHOLE_GPU } from "../../model/gpu";
import type { Owner } from "../../model/owner";
import { quote } from "../../model/text";
import type { VmInventory } from "../../model/vm";
import { claimsOfVms } from "./vm-claims";

interface Promised {
  readonly owner: Owner;
  /** The owner takes only an mdev there. */
  readonly shared: boolean;
}

/** What VMs name without vgpuctl, or may take when they start, by address. No device need show it. */
function promisesOf(claims: readonly Claim[]): Map<string, Promised> {
  const promises = new Map<string, Promised>();
  for (const { owner, target } of claims) {
    if (target.by === "uuid") continue;
    const { addresses, shared } = target.by === "one-of" ? target : { addresses: [target.address], shared: false };
    for (const address of addresses) if (!shared || !promises.has(address)) promises.set(address, { owner, shared });
  }
  return promises;
}

/** A GPU without what is promised to VMs. It is closed if one of them is to have all of it. */
export function withoutPromised(
  inventory: VmInventory,
  config: Config,
  devices: readonly LiveDevice[],
  records: readonly DeviceRecord[],
): (gpu: Gpu) => Gpu {
  const occupied = new Set(devices.map(({ parent }) => parent));
  const placed = [...devices, ...records.filter(({ vacated }) => !vacated)];
  const recorded = new Set(placed.map(({ parent }) => parent));
  // A VM that names one of these GPUs owns the device that is the GPU.
  const passedThrough = new Set(placed.flatMap(({ type, parent }) => (type === WHOLE_GPU ? parent : [])));
  const { unmanaged, notedAddresses } = claimsOfVms(inventory);
  const promises = promisesOf(unmanaged);
  const ownerOf = (address: string): string | undefined =>
    recorded.has(address) ? undefined : promises.get(address)?.owner.name;

  return (gpu) => {
    const limit = settingsFor(config, gpu).vfs;
    // NVIDIA's VFs are all on or all off, so a lower number is kept to by not using the rest.
    const isAllowed = (vf: string, index: number): boolean =>
      typeof limit !== "number" || limit === 0 || index < limit || notedAddresses.has(vf);
    const vfs = gpu.vfs?.filter((vf, index) => occupied.has(vf) || (isAllowed(vf, index) && ownerOf(vf) === undefined));
    const vm = [gpu.address, ...(gpu.vfs ?? [])].map(ownerOf).find(Boolean);
    const types = gpu.types.map((type) =>
      vm && isWhole(type) ? { ...type, max: 0, barred: `is named by the VM ${quote(vm)}` } : type,
    );
    const promise = promises.get(gpu.address);
    const promisedTo = promise && !promise.shared && !passedThrough.has(gpu.address) ? promise.owner.name : undefined;
    return { ...gpu, vfs: vfs ?? null, types, promisedTo };
  };
}
