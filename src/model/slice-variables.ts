import type { Attribute } from "./attribute";
import { variableOfDevice } from "./container-edits";
import type { SliceShape } from "./slice";

// The environment that a slice gives its container.

/** What a container has only if it was given the slice by way of this owner, as a pod is by its claim. */
export const ownerVariable = (uuid: string, ownerId: string): string => `${variableOfDevice(uuid)}_OWNER=${ownerId}`;

/** A profile's `env` is kept among a slice's attributes, so that a change of it is a change of the slice. */
export const ENV_PREFIX = "env/";

export const variablesOf = (attributes: readonly Attribute[]): [name: string, value: string][] =>
  attributes.flatMap(([path, value]) => (path.startsWith(ENV_PREFIX) ? [[path.slice(ENV_PREFIX.length), value]] : []));

export const ENV_PLACEHOLDER = /\{(memoryGiB|memoryMiB|compute|uuid|gpuUuid|gpuMemoryGiB)\}/g;

/** The variables by which an isolation holds a container. They are about one device, and a container has them once. */
export function limitingVariablesOf({ isolation, compute }: Omit<SliceShape, "memoryMiB">): readonly string[] {
  switch (isolation) {
    case "hami":
      return [
        "CUDA_DEVICE_MEMORY_LIMIT_0",
        "CUDA_DEVICE_SM_LIMIT",
        "GPU_CORE_UTILIZATION_POLICY",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE",
      ];
    case "mps":
      return ["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "CUDA_MPS_PIPE_DIRECTORY"];
    case "driver":
      return compute === null ? [] : ["CUDA_MPS_PIPE_DIRECTORY"];
    case "mig":
    case "external":
      return [];
  }
}

interface Configured {
  readonly shape: SliceShape;
  readonly attributes: readonly Attribute[];
}

/** A variable that keeps two slices from being in one container, where the later value would win; null if none does. */
export function collisionOf(a: Configured, b: Configured): string | null {
  const [limiting] = [a, b].flatMap(({ shape, attributes }) =>
    shape.isolation === "external" ? variablesOf(attributes).map(([name]) => name) : limitingVariablesOf(shape),
  );
  const theirs = new Map(variablesOf(b.attributes));
  const [contested] = variablesOf(a.attributes).filter(
    ([name, value]) => theirs.has(name) && (theirs.get(name) !== value || value.search(ENV_PLACEHOLDER) >= 0),
  );
  return limiting ?? contested?.[0] ?? null;
}
