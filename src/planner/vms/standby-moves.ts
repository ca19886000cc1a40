import { groupBy, present } from "../../model/collections";
import type { Device, Snapshot } from "../../model/device";
import { type DeviceSelector, findProfile, type Profile } from "../../model/profile";
import { candidatesFor, isNamedByUuid } from "../placement/candidates";
import { placeRequest } from "../placement/request";
import { selectorOf } from "../placement/selectors";
import { isAtRest, mayChangeAddress, type VmScene } from "./definitions";

/** What an on-demand device will be at its next start, wherever that is. */
export function standbySelectorOf(device: Device, profiles: readonly Profile[]): DeviceSelector {
  return findProfile(profiles, device.profile) ?? { ...selectorOf(device, null), named: undefined };
}

/** An on-demand device that is out of the kernel, and whose stopped VM may be told of another place. */
export function isMovableStandby(device: Device, scene: VmScene): boolean {
  const { lifetime, live, record, owners } = device;
  const isStandby = lifetime === "on-demand" && !live && !record?.intent && !record?.pinned && owners.length > 0;
  return isStandby && isAtRest(device, scene) && mayChangeAddress(device, scene);
}

/** The wanted standby devices that are named by address and may get another, VM by VM. */
export function standbyByVm(scene: VmScene, isWanted: (device: Device) => boolean): Device[][] {
  const devices = scene.devices.filter(
    (device) =>
      device.handover.by === "address" && device.parent && isWanted(device) && isMovableStandby(device, scene),
  );
  return [...groupBy(devices, ({ owners }) => owners[0]?.id).values()];
}

const whereNamed = (device: Device, profiles: readonly Profile[]): DeviceSelector => ({
  ...standbySelectorOf(device, profiles),
  named: { by: "address", parent: device.parent },
});

/** Whether a device can never be made where its VM looks for it, as on a drained or swapped card, but can elsewhere. */
export function isStranded(device: Device, scene: VmScene, profiles: readonly Profile[]): boolean {
  if (device.lifetime !== "on-demand" || device.live) return false;
  const { gpus, dormant } = scene;
  const candidates = candidatesFor(standbySelectorOf(device, profiles), gpus);
  // A card that is not ready yet, as early in a boot, will have it again.
  const hasHome =
    device.handover.by === "uuid"
      ? dormant.length > 0 || candidates.some(isNamedByUuid)
      : dormant.some(({ address }) => address === device.gpu) ||
        gpus.some(
          ({ address, closed }) => address === device.gpu && (closed === "stalled" || closed === "setting-up"),
        ) ||
        candidatesFor(whereNamed(device, profiles), gpus).some(({ gpu }) => gpu.closed !== "drained");
  return !hasHome && candidates.some(({ gpu }) => gpu.closed === null) && isMovableStandby(device, scene);
}

/** Whether a VM's standby devices could not be made now at the addresses that it names. */
export function areBlocked(devices: readonly Device[], snapshot: Snapshot, profiles: readonly Profile[]): boolean {
  const isTaken = ({ parent }: Device): boolean =>
    snapshot.devices.some(({ live }) => live?.parent === present(parent));
  const requests = devices.map((device) => ({ selector: whereNamed(device, profiles), profile: null, count: 1 }));
  return devices.some(isTaken) || !placeRequest(snapshot, requests, new Map()).placed;
}
