import type { Files } from "../../host/files";
import { PATHS } from "../../host/host";
import { selfCommandOnHost } from "../../host/pod";
import { ENVIRONMENT } from "../../host/programs";
import { present } from "../../model/collections";
import { type ContainerEdits, OLDEST_CDI, variableOfDevice } from "../../model/container-edits";
import { SLICE_KIND } from "../../model/slice";
import { ENV_PLACEHOLDER, variablesOf } from "../../model/slice-variables";
import { ISOLATORS } from "./isolations";
import { type Slice, type SlicedGpu, SliceNotes } from "./notes";
import { slicesWithSecrets } from "./privacy";

// A GPU's CDI spec has the driver's common edits at the top, and a device for each of its slices. Rootless podman must be
// able to read it, so the slices with private variables are in a second spec, which only root can read.

const SPEC_PREFIX = "vgpuctl-slices-";

/** Longer than a wait for the lock and for a busy GPU. */
const HOOK_TIMEOUT_S = 200;

const specFileOf = (address: string, isPrivate: boolean): string =>
  `${PATHS.cdiFolder}/${SPEC_PREFIX}${address.replaceAll(":", "-")}${isPrivate ? ".private" : ""}.json`;

/** The GPUs that have a spec, once for each. */
export const gpusWithSpecs = (files: Files): string[] =>
  files.list(PATHS.cdiFolder).flatMap((name) => {
    const [, address] = new RegExp(`^${SPEC_PREFIX}(.+?)(\\.private)?\\.json$`).exec(name) ?? [];
    return address?.replaceAll("-", ":") ?? [];
  });

/** A GPU without memory of its own has the host's. */
const totalMiBOf = (files: Files, { totalMiB }: SlicedGpu): number =>
  totalMiB || Number(/^MemTotal: *(\d+)/m.exec(files.text("/proc/meminfo") ?? "")?.[1] ?? 0) / 1024;

function profileVariables(files: Files, { uuid, shape, attributes }: Slice, gpu: SlicedGpu): string[] {
  const values: Readonly<Record<string, string | number>> = {
    uuid,
    memoryMiB: shape.memoryMiB,
    memoryGiB: Math.floor(shape.memoryMiB / 1024),
    compute: shape.compute ?? 100,
    gpuUuid: gpu.uuid,
    gpuMemoryGiB: Math.floor(totalMiBOf(files, gpu) / 1024),
  };
  return variablesOf(attributes).map(
    ([name, value]) => `${name}=${value.replace(ENV_PLACEHOLDER, (_, key: string) => String(values[key]))}`,
  );
}

/** A slice's own nodes, mounts and variables: all but the common edits and the hooks. */
export function editsOf(files: Files, gpu: SlicedGpu, slice: Slice): ContainerEdits {
  const { deviceNodes = [], env = [], mounts } = ISOLATORS[slice.shape.isolation].edits(files, gpu, slice);
  // Its value is what CUDA_VISIBLE_DEVICES takes.
  const identity = `${variableOfDevice(slice.uuid)}=${slice.instance?.made?.uuid ?? gpu.uuid}`;
  return {
    deviceNodes: [{ path: `/dev/nvidia${gpu.minor}` }, ...deviceNodes],
    env: [identity, ...profileVariables(files, slice, gpu), ...env],
    mounts,
  };
}

/**
 * A runtime reads the spec well before it calls the hook, and keeps no lock between. The hook is given this, and so
 * knows whether the container has got the slice as it is now.
 */
export function sliceDigest(slice: Slice, edits: ContainerEdits): string {
  const text = JSON.stringify([slice.shape, edits]);
  return process.getBuiltinModule("node:crypto").createHash("sha256").update(text).digest("hex").slice(0, 16);
}

function deviceOf(files: Files, gpu: SlicedGpu, slice: Slice): object {
  const edits = editsOf(files, gpu, slice);
  const self = selfCommandOnHost(files);
  const hook = (hookName: string, ...args: string[]): NonNullable<ContainerEdits["hooks"]>[number] => ({
    hookName,
    path: self[0],
    args: [...self, "hook", "container", ...args],
    env: [`PATH=${ENVIRONMENT.PATH}`],
    timeout: HOOK_TIMEOUT_S,
  });
  const hooks = [
    hook("createRuntime", "start", slice.uuid, sliceDigest(slice, edits)),
    hook("poststop", "stop", slice.uuid),
  ];
  return { name: slice.uuid, containerEdits: { ...edits, hooks } };
}

/** Null for a GPU that is to have none: a spec without devices is invalid. */
function specText(files: Files, address: string, slices: readonly Slice[]): string | null {
  const notes = new SliceNotes(files);
  if (slices.length === 0) return null;
  const gpu = notes.gpu(address);
  const common = present(notes.edits?.answer);
  const isOlder = common.cdiVersion.localeCompare(OLDEST_CDI, "en", { numeric: true }) < 0;
  return JSON.stringify({
    cdiVersion: isOlder ? OLDEST_CDI : common.cdiVersion,
    kind: SLICE_KIND,
    containerEdits: common.containerEdits,
    devices: slices.map((slice) => deviceOf(files, gpu, slice)),
  });
}

/** Writes a GPU's CDI specs from the boot state, where they differ. */
export function publishSpec(files: Files, address: string): void {
  const slices = new SliceNotes(files).slicesOn(address).filter(({ ready }) => ready);
  const secret = slicesWithSecrets(files, slices);
  for (const isPrivate of [false, true]) {
    const some = slices.filter((slice) => secret.includes(slice) === isPrivate);
    const [file, text] = [specFileOf(address, isPrivate), specText(files, address, some)];
    if (text === null) files.remove(file);
    else if (files.text(file) !== text) files.save(file, `${text}\n`, isPrivate ? 0o600 : 0o644);
  }
}
