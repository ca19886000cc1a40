import type { Host } from "../../../host/host";
import { present } from "../../../model/collections";
import { Failure } from "../../../model/errors";
import { capabilityNodes, type MigInstance, migUuids } from "../../../vendors/nvidia/cuda-gpus";
import { createInstance, destroyInstance, listInstances } from "../../../vendors/nvidia/mig";
import { type Slice, type SlicedGpu, SliceNotes } from "../notes";
import { surveyGpu } from "../survey";
import type { Isolator } from "./isolator";

/** Ids and slots are reused, so only the UUID tells a slice's instance from a later one. A half-made one has none. */
export function isInstanceOf({ instance: own, ready }: Slice, { profile, start, id, device }: MigInstance): boolean {
  if (own?.profile !== profile || own.start !== start) return false;
  return !own.made || (device ? device.uuid === own.made.uuid : !ready && id === own.made.id);
}

/** True too for a slice that needs none, while its GPU is not in MIG mode. */
export const hasItsInstance = (slice: Slice, { instances, migOn }: SlicedGpu): boolean =>
  slice.instance ? instances.some((instance) => isInstanceOf(slice, instance)) : !migOn;

async function instancesNow(host: Host, { address, profiles }: SlicedGpu): Promise<readonly MigInstance[]> {
  const { answer, problem } = await surveyGpu(host, address, profiles);
  if (problem) throw new Failure("failed", problem);
  return present(answer).instances;
}

/** A GPU instance with one compute instance, which the hardware keeps apart from the others. */
export const mig: Isolator = {
  support(_files, _config, { migOn }) {
    if (migOn === null) return { lacks: "is not a feature of this GPU" };
    return migOn ? {} : { lacks: "needs MIG mode, which mig: true in config.yaml switches on" };
  },

  async setUp(host, gpu, slice) {
    const { profile, start } = present(slice.instance);
    if ((await listInstances(host, gpu.address)).some((other) => other.start === start)) {
      await instancesNow(host, gpu);
      throw new Failure("failed", `someone else has made a GPU instance at slot ${start}`);
    }
    // From here on, whatever is in those slots is undone with this slice.
    new SliceNotes(host.files).put(gpu.address, slice);
    const said = await createInstance(host, gpu.address, { profile, start });
    const instance = (await instancesNow(host, gpu)).find((each) => isInstanceOf(slice, each));
    if (!instance?.device) throw new Failure("failed", said);
    const { id, device } = instance;
    const nodes = await capabilityNodes(host, gpu.minor, id, device.computeId);
    return { ...slice, instance: { profile, start, made: { id, uuid: device.uuid, nodes } } };
  },

  async tearDown(host, gpu, slice) {
    if (!slice.instance) return;
    const find = async (): Promise<MigInstance | undefined> =>
      (await instancesNow(host, gpu)).find((each) => isInstanceOf({ ...slice, ready: false }, each));
    const instance = await find();
    if (!instance) return;
    const said = await destroyInstance(host, gpu.address, instance.id, { hasCompute: instance.device !== null });
    if (await find()) throw new Failure("failed", said.join("; "));
  },

  edits: (_files, _gpu, { instance }) => ({ deviceNodes: instance?.made?.nodes.map((path) => ({ path })) }),

  async admit(host, gpu, { instance }) {
    if ([...(await migUuids(host, gpu.uuid)).values()].includes(present(instance?.made).uuid)) return;
    await surveyGpu(host, gpu.address);
    throw new Failure("failed", "its GPU instance has been destroyed. To make it again: vgpuctl apply");
  },
};
