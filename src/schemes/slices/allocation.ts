import fs from "node:fs";
import { CGROUPS } from "../../host/containers";
import type { Host } from "../../host/host";
import type { LiveDevice } from "../../model/device";
import { type Allocation, allocateUntilRefused } from "../../vendors/nvidia/cuda-allocation";
import { ISOLATORS } from "./isolations";
import { SliceNotes } from "./notes";
import { admitCgroup, variablesOfProcess } from "./processes";

// How much memory a process really gets. It needs neither a container engine nor systemd.

export function allocateOnGpu(host: Host, address: string, mostMiB: number): Promise<Allocation> {
  return allocateUntilRefused(host, mostMiB, {
    env: { CUDA_VISIBLE_DEVICES: new SliceNotes(host.files).gpu(address).uuid },
  });
}

/** For a slice that nobody has. */
export async function allocateOnSlice(host: Host, device: LiveDevice, mostMiB: number): Promise<Allocation> {
  const { files } = host;
  const { gpu, slice } = new SliceNotes(files).placed(device);
  const { sharedMemory } = ISOLATORS[slice.shape.isolation].paths?.(files, gpu, slice) ?? {};
  // Its name is fixed, so that the next test removes one that a kill has left.
  const cgroup = `${CGROUPS}/vgpuctl-selftest-${device.gpu}`;
  const needsCgroup = slice.shape.isolation === "driver";
  if (needsCgroup) files.makeFolder(cgroup);
  try {
    await admitCgroup(host, [device], cgroup);
    return await allocateUntilRefused(host, mostMiB, {
      env: variablesOfProcess(files, [device]),
      cgroup: needsCgroup ? files.path(cgroup) : undefined,
      sharedMemory: sharedMemory && files.path(sharedMemory),
    });
  } finally {
    // A child that is stuck in the driver keeps it.
    if (needsCgroup) await fs.promises.rmdir(files.path(cgroup)).catch(() => null);
  }
}
