import type { Files } from "../host/files";
import { groupNode, sysfsPaths } from "../host/vfio";
import { present } from "../model/collections";
import { type CdiMount, type ContainerEdits, OLDEST_CDI, variableOfDevice } from "../model/container-edits";
import type { Device } from "../model/device";

export interface CdiDevice {
  readonly name: string;
  readonly containerEdits: ContainerEdits;
}

/** What a VMM opens under iommufd, where the kernel has that. A pod sees the host's /sys, but not all of its /dev. */
function iommufdNodes(files: Files, { handover }: Device): string[] {
  if (!files.exists("/dev/iommu") && !files.exists("/sys/class/misc/iommu")) return [];
  const nodes = sysfsPaths(handover)
    .flatMap((sysfs) => files.list(`${sysfs}/vfio-dev`))
    .map((name) => `/dev/vfio/devices/${name}`)
    .filter((node) => files.exists(node));
  return nodes.length > 0 ? ["/dev/iommu", ...nodes] : [];
}

/** For a device that is in the kernel and has an IOMMU group. */
export function cdiDevice(files: Files, name: string, device: Device, mounts?: readonly CdiMount[]): CdiDevice {
  const nodes = ["/dev/vfio/vfio", groupNode(files, present(device.live?.iommuGroup)), ...iommufdNodes(files, device)];

  const env = [`${variableOfDevice(device.uuid)}=${sysfsPaths(device.handover).join(",")}`];
  return { name, containerEdits: { deviceNodes: nodes.map((path) => ({ path })), env, mounts } };
}

export const cdiSpec = (kind: string, devices: readonly CdiDevice[]): object => ({
  cdiVersion: OLDEST_CDI,
  kind,
  devices,
});

/** Leaves a file that is right alone: a running container may have it mounted. */
export function saveJson(files: Files, file: string, value: object): void {
  const text = JSON.stringify(value, null, 2);
  if (files.text(file) !== text) files.save(file, `${text}\n`);
}
