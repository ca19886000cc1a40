import fs from "node:fs";
import { type Host, kernelError } from "../../host/host";
import type { Attribute } from "../../model/attribute";
import { present } from "../../model/collections";
import type { LiveDevice } from "../../model/device";
import { rethrowIfBug } from "../../model/errors";
import { sliceShapeOf } from "../../model/slice";
import type { CreateTarget } from "../scheme";
import { liveSlice } from "./discover";
import { folderOf } from "./folders";
import { ISOLATORS } from "./isolations";
import { type Slice, SliceNotes } from "./notes";
import { profileOf } from "./offering";
import { publishSpec } from "./spec";
import { hasCudaDriver } from "./survey";

function saveAndPublish({ files }: Host, address: string, slice: Slice): void {
  new SliceNotes(files).put(address, slice);
  publishSpec(files, address);
}

/** Removes a slice, also one that is half made. If its isolation cannot be torn down, it stays as it was. */
export async function removeSlice(host: Host, address: string, uuid: string): Promise<void> {
  const { files } = host;
  const notes = new SliceNotes(files);
  const slice = notes.find(address, uuid);
  if (!slice) return;
  if (notes.runningContainers([uuid]).size > 0) throw kernelError("HELD");
  // It leaves the CDI spec first, so that no container is given a slice that is being removed.
  saveAndPublish(host, address, { ...slice, ready: false });
  try {
    const others = notes.slicesOn(address).filter((other) => other.uuid !== uuid && other.ready);
    // A GPU instance has gone with its driver, but an MPS daemon has not.
    if (!slice.instance || hasCudaDriver(files, address))
      await ISOLATORS[slice.shape.isolation].tearDown?.(host, notes.gpu(address), slice, others);
  } catch (error) {
    rethrowIfBug(error);
    saveAndPublish(host, address, slice);
    throw error;
  }
  fs.rmSync(files.path(folderOf(files, uuid)), { recursive: true, force: true });
  new SliceNotes(files).forget(address, uuid);
}

export async function createSlice(
  host: Host,
  uuid: string,
  { gpu: card, type, at }: CreateTarget,
): Promise<LiveDevice> {
  const { address } = card;
  const notes = new SliceNotes(host.files);
  const gpu = notes.gpu(address);
  const others = notes.slicesOn(address).filter(({ ready }) => ready);
  if (notes.find(address, uuid)) throw kernelError("EEXIST");
  const shape = present(sliceShapeOf(type.id));
  const instance = at === undefined ? undefined : { profile: profileOf(gpu, shape).id, start: at };
  const planned: Slice = { uuid, shape, attributes: [], ready: false, instance };

  notes.put(address, { ...planned, instance: undefined });
  try {
    const made = (await ISOLATORS[shape.isolation].setUp?.(host, gpu, planned, others)) ?? planned;
    saveAndPublish(host, address, { ...made, ready: true });
    return liveSlice(address, made);
  } catch (error) {
    rethrowIfBug(error);
    await removeSlice(host, address, uuid).catch(rethrowIfBug);
    throw error;
  }
}

/** A slice's attributes are its profile's variables. */
export function setVariable(host: Host, { gpu, uuid }: LiveDevice, attribute: Attribute): void {
  const slice = present(new SliceNotes(host.files).find(gpu, uuid));
  const index = slice.attributes.findIndex(([path]) => path === attribute[0]);
  const attributes = index < 0 ? [...slice.attributes, attribute] : slice.attributes.with(index, attribute);
  saveAndPublish(host, gpu, { ...slice, attributes });
}
