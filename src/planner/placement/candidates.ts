import { type Gpu, isWhole, type VgpuType } from "../../model/gpu";
import { modelMatches, typeMatches } from "../../model/names";
import type { DeviceSelector, TypeChoice } from "../../model/profile";
import { compareText } from "../../model/text";
import { slicesFor } from "./slices";

/** A type on a GPU. */
export interface Placement {
  readonly gpu: Gpu;
  readonly type: VgpuType;
  /** Under the `slots` rule, the first slot of a device that is there. */
  readonly at?: number;
  /** The VF, where a VM's definition has fixed it. */
  readonly parent?: string;
}

export const isNamedByUuid = ({ type }: Placement): boolean => type.namedBy === "uuid";

/** Whether a VM that names a device as the selector says would find it at this placement. */
export function isFoundAt({ named }: DeviceSelector, placement: Placement): boolean {
  if (!named) return true;
  if (placement.type.namedBy === "cdi") return false;
  if (named.by === "uuid" || isNamedByUuid(placement)) return named.by === "uuid" && isNamedByUuid(placement);
  const parents = isWhole(placement.type) ? [placement.gpu.address] : (placement.gpu.vfs ?? []);
  return named.parent === null || parents.includes(named.parent);
}

/** A placement that satisfies a selector. A lower rank is preferred, before any policy has its say. */
export interface Candidate extends Placement {
  readonly rank: number;
}

// At one size, the series that restricts the guest least comes first.
const SERIES_ORDER = ["Q", "C", "B", "A"];

function seriesRank(type: VgpuType, order: readonly string[]): number {
  const index = order.indexOf(type.series ?? "");
  return index < 0 ? order.length : index;
}

/** The types of one GPU that a choice accepts, whether or not there is room. */
export function typesFor(choice: TypeChoice, gpu: Gpu): Candidate[] {
  if (choice.by === "slice") return slicesFor(choice, gpu);
  const types = gpu.slicing ? gpu.types.filter(isWhole) : gpu.types;
  if (choice.by === "type") {
    return types
      .map((type) => ({ gpu, type, rank: choice.types.findIndex((wanted) => typeMatches(type, wanted)) }))
      .filter(({ rank }) => rank >= 0)
      .sort((a, b) => a.rank - b.rank);
  }
  const order = choice.series ?? SERIES_ORDER;
  const [smallest] = types
    .filter((type) => type.max > 0 && (type.memoryMiB ?? 0) >= choice.memoryMiB)
    .filter((type) => choice.series?.includes(type.series ?? "") ?? true)
    .sort(
      (a, b) =>
        (a.memoryMiB ?? 0) - (b.memoryMiB ?? 0) ||
        seriesRank(a, order) - seriesRank(b, order) ||
        compareText(a.name, b.name),
    );
  return smallest ? [{ gpu, type: smallest, rank: smallest.memoryMiB ?? 0 }] : [];
}

/** The constraint that rules a GPU out, if one does. */
export function excludedBy(selector: DeviceSelector, gpu: Gpu): "gpus" | "models" | "numa" | null {
  if (selector.gpus?.some((address) => address === gpu.address || gpu.vfs?.includes(address)) === false) return "gpus";
  if (selector.models?.some((model) => modelMatches(gpu, model)) === false) return "models";
  // A host with one node reports none.
  if (selector.numa?.includes(gpu.numa ?? 0) === false) return "numa";
  return null;
}

// Matching names is slow, and a plan asks the same for each of hundreds of devices.
const matched = new WeakMap<readonly Gpu[], Map<string, readonly Candidate[]>>();

export function candidatesFor(selector: DeviceSelector, gpus: readonly Gpu[]): Candidate[] {
  const key = JSON.stringify([selector.choice, selector.gpus, selector.models, selector.numa, selector.named]);
  const known = matched.get(gpus) ?? new Map<string, readonly Candidate[]>();
  const candidates =
    known.get(key) ??
    gpus
      .flatMap((gpu) => (excludedBy(selector, gpu) ? [] : typesFor(selector.choice, gpu)))
      .filter((candidate) => isFoundAt(selector, candidate));
  matched.set(gpus, known.set(key, candidates));
  return [...candidates];
}

/** Types that a driver refused in this session although it showed room: its error, by `refusalKey`. */
export type Refused = ReadonlyMap<string, string>;

export const refusalKey = (gpu: string, type: string): string => `${gpu} ${type}`;

/** Whether new devices may go to a placement. */
export function isOpen({ gpu, type }: Placement, refused: Refused): boolean {
  return gpu.closed === null && !refused.has(refusalKey(gpu.address, type.id));
}
