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

/** For a device that is in the kernel and has an IOMMU group. `remedy` tells how to have a stale entry written anew. */
export function cdiDevice(
  files: Files,
  name: string,
  device: Device,
  remedy: string,
  mounts?: readonly CdiMount[],
): CdiDevice {
  const nodes = ["/dev/vfio/vfio", groupNode(files, present(device.live?.iommuGroup)), ...iommufdNodes(files, device)];

  const env = [`${variableOfDevice(device.uuid)}=${sysfsPaths(device.handover).join(",")}`];
  const hooks = [groupGuard(files, device, remedy)];
  return { name, containerEdits: { deviceNodes: nodes.map((path) => ({ path })), env, mounts, hooks } };
}

// Its arguments are what to say, the device's link to its group, the group's folder, and its iommufd folders.
const GUARD = `refuse() { echo "$1" >&2; exit 1; }
[ "$2" -ef "$3" ] || refuse "$1"
message=$1 && shift 3
for folder; do [ -e "$folder" ] || refuse "$message"; done`;

/**
 * A hook that fails the container unless the device still has the nodes that the spec names. The kernel reuses their
 * numbers, and a driver can be reloaded while no vgpuctl runs to see it.
 */
function groupGuard(
  files: Files,
  { uuid, live, handover }: Device,
  remedy: string,
): NonNullable<ContainerEdits["hooks"]>[number] {
  const folders = sysfsPaths(handover);
  const iommufd = folders.flatMap((sysfs) =>
    files.list(`${sysfs}/vfio-dev`).map((name) => `${sysfs}/vfio-dev/${name}`),
  );
  const paths = [
    `${present(folders[0])}/iommu_group`,
    `/sys/kernel/iommu_groups/${present(live?.iommuGroup)}`,
    ...iommufd,
  ];
  const message = `vgpuctl: ${uuid} no longer has the VFIO nodes that its CDI spec names. ${remedy}`;
  return {
    hookName: "createRuntime",
    path: "/bin/sh",
    args: ["sh", "-c", GUARD, "sh", message, ...paths.map((path) => files.path(path))],
  };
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
