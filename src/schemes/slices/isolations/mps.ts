import path from "node:path";
import type { Files } from "../../../host/files";
import type { Host } from "../../../host/host";
import { Pci } from "../../../host/pci";
import { programFile } from "../../../host/program-file";
import { driverVersion } from "../../../vendors/nvidia/cuda-gpus";
import { DEFAULT_PIPES, MPS_CLIENTS, MPS_CONTROL, MpsDaemon } from "../../../vendors/nvidia/mps";
import { folderOf, makeClosedFolder } from "../folders";
import type { Slice, SlicedGpu } from "../notes";
import { bindMount, type Isolator } from "./isolator";

/** It came with CUDA 11.5, which brought the limit on memory. */
const FIRST_DRIVER = 495;

/** NVIDIA's device ids rise with the architectures. Pascal's end at 1d56, and Volta's begin at 1d81. */
const FIRST_OF_VOLTA = 0x1d80;

const isBeforeVolta = (files: Files, address: string): boolean =>
  parseInt(new Pci(files).card(address).pciId?.split(":")[1] ?? "", 16) < FIRST_OF_VOLTA;

export const daemonOf = (files: Files, gpu: SlicedGpu, { uuid }: Slice): MpsDaemon =>
  new MpsDaemon(gpu, 2, `${folderOf(files, uuid)}/mps`, uuid);

async function ensureDaemon(host: Host, gpu: SlicedGpu, slice: Slice): Promise<void> {
  const daemon = daemonOf(host.files, gpu, slice);
  makeClosedFolder(host.files, folderOf(host.files, slice.uuid));
  await daemon.start(host);
  await daemon.limit(host, slice.shape);
}

/**
 * MPS before version 3. A daemon serves one user id at a time, so each slice has its own. That has the slice's limits
 * as its defaults, and is where a client looks first, so a process needs no variable to be held.
 */
export const mps: Isolator = {
  support(files, _config, { address }) {
    const version = driverVersion(files);
    if (isBeforeVolta(files, address)) return { lacks: "limits nothing on a GPU from before Volta" };
    if (parseInt(version ?? "") < FIRST_DRIVER)
      return { lacks: `needs NVIDIA's driver ${FIRST_DRIVER} or later, and this is ${version}` };
    if (programFile(files, MPS_CONTROL)) return { most: MPS_CLIENTS };
    const install = "install Debian's nvidia-cuda-mps, or your distribution's package of NVIDIA's compute utilities";
    return { lacks: `needs ${MPS_CONTROL}`, install };
  },

  setUp: ensureDaemon,

  async tearDown(host, gpu, slice) {
    if (programFile(host.files, MPS_CONTROL)) await daemonOf(host.files, gpu, slice).stop(host);
  },

  edits(files, gpu, slice) {
    const { memoryMiB, compute } = slice.shape;
    const { pipes, sharedMemory } = daemonOf(files, gpu, slice);
    return {
      env: [
        `CUDA_MPS_PIPE_DIRECTORY=${DEFAULT_PIPES}`,
        `CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=${memoryMiB}M`,
        ...(compute === null ? [] : [`CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=${compute}`]),
      ],
      mounts: [
        bindMount(files, pipes, DEFAULT_PIPES, "rw"),
        // Without the last slash Docker gives it a size, which runc from 1.2 refuses on a bind mount.
        bindMount(files, sharedMemory, "/dev/shm/", "rw"),
      ],
    };
  },

  // A client that misses the daemon runs unlimited, and nothing says so.
  async admit(host, gpu, slice, { wasUsed, isRunning }) {
    await ensureDaemon(host, gpu, slice);
    if (wasUsed && !isRunning) await daemonOf(host.files, gpu, slice).wipe(host);
  },

  paths(files, gpu, slice) {
    const { pipes, sharedMemory } = daemonOf(files, gpu, slice);
    return { gates: [folderOf(files, slice.uuid), path.dirname(sharedMemory)], pipes, sharedMemory };
  },

  isDown: (files, gpu, slice) => !daemonOf(files, gpu, slice).isRunning(files),
};
