import { deviceWithUuid } from "../../model/device";
import { type Run, typesOf, type VmDefinition } from "../../model/vm";
import { isStale, type NamedDevice, namedDevicesOf, type VmScene } from "./definitions";

/** The VMs that run, and that their hypervisor is not starting, saving or migrating. */
export const steadyVms = ({ vms }: Pick<VmScene, "vms">): VmDefinition[] =>
  vms.filter(({ from, pid, inTransit }) => from === "running" && pid !== null && !inTransit);

/** What a running VM's note should say of its devices; null if it says so already. */
export function unnotedTypes(running: VmDefinition, scene: VmScene): Run["devices"] | null {
  const noted = typesOf(running);
  const devices = namedDevicesOf(running, scene).flatMap(({ uuid, profile, device }) =>
    profile !== null && device?.live ? { uuid, type: device.typeName } : [],
  );
  return devices.every(({ uuid, type }) => noted.get(uuid) === type) ? null : devices;
}

/** The devices that a definition names otherwise than its guest has them here, each with the device that is meant. */
export function namedAsSent(defined: VmDefinition, running: VmDefinition | undefined, scene: VmScene): NamedDevice[] {
  return namedDevicesOf(defined, scene).flatMap((named) => {
    const uuid = running?.run?.devices.find(({ was }) => was === named.uuid)?.uuid;
    const device = uuid && deviceWithUuid(scene, uuid);
    return device ? { ...named, device } : isStale(named) ? named : [];
  });
}
