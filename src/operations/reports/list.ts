import { findGpu, gpuAddress } from "../../engine/observe/lookup";
import type { View } from "../../engine/session";
import { type DeviceView, deviceViews } from "../../engine/observe/views";
import type { Owner } from "../../model/owner";
import { sameName } from "../../model/text";
import { isCalled } from "../../platforms/owner-names";

/** Undefined is no constraint. */
export interface DeviceFilter {
  readonly profile: string | undefined;
  readonly gpu: string | undefined;
  readonly owner: string | undefined;
}

export function matchesFilter(
  device: Pick<DeviceView, "profile" | "gpu"> & { readonly owners: readonly Pick<Owner, "id" | "name">[] },
  { profile, gpu, owner }: DeviceFilter,
): boolean {
  return (
    (profile === undefined || sameName(device.profile ?? "", profile)) &&
    (gpu === undefined || device.gpu === gpu) &&
    (owner === undefined || device.owners.some((each) => isCalled(each, owner)))
  );
}

export function listDevices(view: View, filter: DeviceFilter): DeviceView[] {
  const { snapshot } = view;
  const { gpu } = filter;
  // Records can name a GPU that is no longer there.
  const recorded = gpu !== undefined && snapshot.devices.some((device) => device.gpu === gpuAddress(gpu));
  const address = gpu === undefined ? gpu : recorded ? gpuAddress(gpu) : findGpu(snapshot, gpu).address;
  return deviceViews(
    view,
    snapshot.devices.filter((device) => matchesFilter(device, { ...filter, gpu: address })),
  );
}
