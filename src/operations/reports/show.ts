import type { View } from "../../engine/session";
import { type DeviceView, deviceView } from "../../engine/observe/views";
import { sysfsPaths } from "../../host/vfio";
import { HYPERVISORS } from "../../platforms";
import { hostdevXml } from "../../platforms/libvirt/hostdev";
import { isCalled } from "../../platforms/owner-names";
import type { Device, Handover } from "../../model/device";
import { gpuAt, WHOLE_GPU } from "../../model/gpu";
import type { Owner } from "../../model/owner";
import { normalizeUuid, parseUuid } from "../../model/uuid";

function qemuArguments(handover: Handover, api: string): string[] {
  switch (handover.by) {
    case "uuid":
      return sysfsPaths(handover).flatMap((path) => ["-device", `${api},sysfsdev=${path}`]);
    case "address":
      return handover.addresses.flatMap((address) => ["-device", `${api},host=${address}`]);
    case "cdi":
      return [];
  }
}

/** This shape is the JSON that programs read. */
export interface DeviceDetails extends DeviceView {
  readonly model: string | null;
  readonly memoryMiB: number | null;
  readonly sysfs: string | null;
  readonly iommuGroup: string | null;
  readonly attributes: readonly Readonly<Record<string, string>>[];
  readonly failure: string | null;
  readonly createdAt: string | null;
  readonly libvirtXml: string;
  readonly qemuArgs: readonly string[];
}

/** NVIDIA's vGPU driver refuses a QEMU that has no `-uuid`. Any value will do. */
export function qemuLine(view: View, { qemuArgs, uuid, gpu, type }: DeviceDetails): string {
  const vendor = gpuAt(view.snapshot.gpus, gpu)?.vendor;
  const isNvidiaVgpu = type !== WHOLE_GPU && (vendor === "NVIDIA" || type.startsWith("nvidia-"));
  return [...qemuArgs, ...(isNvidiaVgpu ? ["-uuid", uuid] : [])].join(" ");
}

export function deviceDetails(view: View, device: Device): DeviceDetails {
  const { record, live, handover } = device;
  const gpu = gpuAt(view.snapshot.gpus, device.gpu);
  const type = gpu?.types.find(({ id }) => id === device.type);
  return {
    ...deviceView(device, view),
    model: gpu?.model ?? null,
    memoryMiB: type?.memoryMiB ?? null,
    sysfs: live && handover.by !== "cdi" ? live.sysfs : null,
    iommuGroup: live?.iommuGroup ?? null,
    attributes: (record?.attributes ?? []).map(([path, value]) => ({ [path]: value })),
    failure: record?.failure ?? null,
    createdAt: record ? new Date(record.createdAt).toISOString() : null,
    libvirtXml: hostdevXml(handover, type?.api).join("\n"),
    qemuArgs: qemuArguments(handover, type?.api ?? "vfio-pci"),
  };
}

/** The devices of the VM or other owner that has this name or id; null if there is none. A whole UUID is a device's. */
export function devicesOfOwner({ host, snapshot }: View, typed: string): Device[] | null {
  if (snapshot.devices.some(({ uuid }) => uuid === parseUuid(typed))) return null;
  const isMeant = (owner: Owner): boolean => owner.kind !== "unknown" && isCalled(owner, typed);
  const devices = snapshot.devices.filter(({ owners }) => owners.some(isMeant));
  if (devices.length > 0) return devices;
  if (snapshot.devices.some(({ uuid }) => uuid.startsWith(normalizeUuid(typed)))) return null;
  return host.privileged && HYPERVISORS.some((hypervisor) => hypervisor.vmNames(host.files).includes(typed))
    ? []
    : null;
}
