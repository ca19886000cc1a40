import fs from "node:fs";
import { CGROUPS } from "../../../host/containers";
import type { Files } from "../../../host/files";
import type { Host } from "../../../host/host";
import { statOnHost } from "../../../host/pod";
import { now, readProcess, stillRuns } from "../../../host/processes";
import { complaint } from "../../../host/programs";
import { programFile } from "../../../host/program-file";
import { sum } from "../../../model/collections";
import { Failure } from "../../../model/errors";
import { driverVersion, limitCgroup } from "../../../vendors/nvidia/cuda-gpus";
import { DEFAULT_PIPES, MPS_CONTROL, MpsDaemon } from "../../../vendors/nvidia/mps";
import { makeClosedFolder, mpsFolderOf } from "../folders";
import type { Slice, SlicedGpu } from "../notes";
import { bindMount, type Isolator } from "./isolator";

const FIRST_DRIVER = 615;
const SERVER = "slices";

const needsMps = ({ shape }: Slice): boolean => shape.isolation === "driver" && shape.compute !== null;

/** MPS takes only lower-case letters, digits and underscores. */
const namespaceOf = ({ uuid }: Slice): string => uuid.replaceAll("-", "_");

const daemonOf = (files: Files, gpu: SlicedGpu): MpsDaemon =>
  new MpsDaemon(gpu, 3, mpsFolderOf(files, gpu.minor), gpu.minor);

const pipesOf = (files: Files, gpu: SlicedGpu, slice: Slice): string =>
  `${daemonOf(files, gpu).pipes}/${SERVER}/${namespaceOf(slice)}`;

/** It has the id of the server's process, if that was running when we last asked. */
const serverFileOf = (files: Files, gpu: SlicedGpu): string => `${daemonOf(files, gpu).folder}/server`;

/** A server can end while its control daemon lives on. */
function isDown(files: Files, gpu: SlicedGpu, slice: Slice): boolean {
  if (!needsMps(slice)) return false;
  const server = files.text(serverFileOf(files, gpu));
  if (server !== null && !stillRuns(files, server)) return true;
  return !daemonOf(files, gpu).isRunning(files) || !files.exists(`${pipesOf(files, gpu, slice)}/control`);
}

/** Returns false if the daemon names a process for the server, and that has ended. */
async function noteServer(host: Host, gpu: SlicedGpu): Promise<boolean> {
  const { files } = host;
  const pid = parseInt((await daemonOf(files, gpu).ask(host, "server", "get", SERVER, "pid")).stdout);
  const server = pid > 0 ? readProcess(files, pid, now(files).bootId) : null;
  if (!server) files.remove(serverFileOf(files, gpu));
  else if (files.text(serverFileOf(files, gpu)) !== server.id) files.save(serverFileOf(files, gpu), server.id);
  return !(pid > 0) || server !== null;
}

/** Ensures a slice's MPS namespace and its limit. Outside a namespace, a client would run unlimited and unnoticed. */
async function ensureNamespace(host: Host, gpu: SlicedGpu, slice: Slice): Promise<void> {
  const { files } = host;
  const daemon = daemonOf(files, gpu);
  const name = namespaceOf(slice);
  const hasLimit = async (): Promise<boolean> => {
    const { status, stdout } = await daemon.ask(host, "namespace", "get", name, SERVER, "active-thread-percentage");
    if (status !== 0 || parseFloat(stdout) !== slice.shape.compute) return false;
    return (await noteServer(host, gpu)) && files.exists(`${pipesOf(files, gpu, slice)}/control`);
  };
  makeClosedFolder(files, daemon.folder);
  await daemon.start(host);
  if (await hasLimit()) return;
  if (!(await noteServer(host, gpu))) await daemon.ask(host, "server", "delete", SERVER, "--force");
  else if (!files.exists(`${pipesOf(files, gpu, slice)}/control`))
    await daemon.ask(host, "namespace", "delete", name, `--server=${SERVER}`);
  // Each of these fails if what it makes is there, so only the reading back counts.
  await daemon.ask(host, "server", "create", SERVER, `--allowed-devices=${gpu.uuid}`);
  await daemon.ask(host, "namespace", "create", name, `--server=${SERVER}`);
  const limit = `--active-thread-percentage=${slice.shape.compute}`;
  const said = await daemon.ask(host, "namespace", "set", name, `--server=${SERVER}`, limit);
  if (!(await hasLimit()))
    throw new Failure("failed", `MPS did not take the limit of ${slice.shape.compute}%: ${complaint(said)}`);
}

/** The driver holds the container's cgroup to its memory, and a namespace of MPS 3 holds its processes to `compute`. */
export const driver: Isolator = {
  support(files) {
    const version = driverVersion(files);
    if (!(parseInt(version ?? "") >= FIRST_DRIVER))
      return { lacks: `needs NVIDIA's driver ${FIRST_DRIVER} or later, and this is ${version ?? "unknown"}` };
    if (!statOnHost(files, `${CGROUPS}/cgroup.controllers`)) return { lacks: `needs cgroup v2 at ${CGROUPS}` };
    return programFile(files, MPS_CONTROL) ? {} : { lacksForCompute: `needs ${MPS_CONTROL} for compute` };
  },

  async setUp(host, gpu, slice) {
    if (needsMps(slice)) await ensureNamespace(host, gpu, slice);
  },

  async tearDown(host, gpu, slice, others) {
    if (!needsMps(slice) || !programFile(host.files, MPS_CONTROL)) return;
    const daemon = daemonOf(host.files, gpu);
    await daemon.ask(host, "namespace", "delete", namespaceOf(slice), `--server=${SERVER}`, "--force");
    if (others.some(needsMps)) return;
    await daemon.stop(host);
    fs.rmSync(host.files.path(daemon.folder), { recursive: true, force: true });
  },

  edits: (files, gpu, slice) =>
    needsMps(slice)
      ? {
          env: [`CUDA_MPS_PIPE_DIRECTORY=${DEFAULT_PIPES}`],
          mounts: [bindMount(files, pipesOf(files, gpu, slice), DEFAULT_PIPES, "rw")],
        }
      : {},

  async admit(host, gpu, slice, { cgroups, siblings }) {
    const { files } = host;
    const [cgroup] = cgroups;
    if (cgroup === undefined)
      throw new Failure("failed", "it has no cgroup of its own to hold to the slice's memory. Leave out --cgroups");
    if (needsMps(slice)) {
      const mounted = files.stat(pipesOf(files, gpu, slice))?.ino;
      await ensureNamespace(host, gpu, slice);
      if (files.stat(pipesOf(files, gpu, slice))?.ino !== mounted)
        throw new Failure("failed", "MPS had to be started again after the container was set up. Start it again");
    }
    const memoryMiB = sum([slice, ...siblings], ({ shape }) => shape.memoryMiB);
    await limitCgroup(host, gpu.uuid, cgroup, memoryMiB);
  },

  paths: (files, gpu, slice) =>
    needsMps(slice) ? { gates: [daemonOf(files, gpu).folder], pipes: pipesOf(files, gpu, slice) } : {},

  isDown,
};
