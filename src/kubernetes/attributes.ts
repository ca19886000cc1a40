import { isPciAddress } from "../model/address";
import type { Handover } from "../model/device";
import { shortName } from "../model/names";
import { sliceShapeOf } from "../model/slice";
import type { Placement } from "../planner/placement/candidates";
import { className } from "./names";
import type { Attributes } from "./objects";

/** The API takes 64 bytes. `encodeInto` stops before a character that would be cut. */
const clipped = (text: string): string => text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(64)).read);

/** What claims select by, and what KubeVirt reads. The handle is null where a VF has yet to be chosen. */
export function attributesOf(profile: string, { gpu, type }: Placement, handover: Handover | null): Attributes {
  const shape = sliceShapeOf(type.id);
  const values = {
    // DeviceClasses select by this, so that a profile's own name is never put into CEL.
    class: className(profile),
    profile,
    type: shortName(type),
    typeId: type.id,
    memoryMiB: type.memoryMiB,
    computePercent: shape?.compute ?? null,
    isolation: shape?.isolation ?? null,
    model: gpu.model,
    // A host with one node reports none.
    numaNode: gpu.numa ?? 0,
    gpu: gpu.address,
    pciAddress: isPciAddress(gpu.address) ? gpu.address : null,
    mdevUUID: handover?.by === "uuid" ? handover.uuid : null,
    // Never the parent of an mdev: KubeVirt may pass through whatever this names.
    "resource.kubernetes.io/pciBusID": handover?.by === "address" ? (handover.addresses[0] ?? null) : null,
  };
  return Object.fromEntries(
    Object.entries(values).flatMap(([name, value]) =>
      value === null ? [] : [[name, typeof value === "number" ? { int: value } : { string: clipped(value) }]],
    ),
  );
}
