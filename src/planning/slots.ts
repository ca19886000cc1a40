import { groupBy, present, sum } from "../model/collections";
import type { Gpu, VgpuType } from "../model/gpu";

// GPUs whose devices each take a run of slots that may begin only at certain ones. A set of slots is a bit mask.

/** A device whose slots are settled. */
export interface Fixed {
  readonly type: VgpuType;
  readonly at: number;
}

interface Placed {
  readonly gpu: Gpu;
  readonly type: VgpuType;
  readonly at?: number;
}

const sizeOf = (type: VgpuType): number => type.slots?.size ?? 0;
const maskOf = (type: VgpuType, at: number): bigint => ((1n << BigInt(sizeOf(type))) - 1n) << BigInt(at);
const freeStarts = (type: VgpuType, used: bigint): number[] =>
  type.slots?.starts.filter((at) => !(used & maskOf(type, at))) ?? [];

function usedBy(gpu: Gpu, fixed: readonly Fixed[]): bigint {
  const taken = gpu.sharing.rule === "slots" ? gpu.sharing.taken : [];
  return [...taken.map((slot) => 1n << BigInt(slot)), ...fixed.map(({ type, at }) => maskOf(type, at))].reduce(
    (a, b) => a | b,
    0n,
  );
}

/** Whether all of `types`, which are sorted largest first, can be given slots. */
function fit(types: readonly VgpuType[], used: bigint): boolean {
  const hopeless = new Set<string>();
  function from(index: number, taken: bigint, after: number): boolean {
    const type = types[index];
    if (!type) return true;
    const state = `${index} ${after} ${taken}`;
    if (hopeless.has(state)) return false;
    // Devices of one type are alike, so they take their starts in rising order.
    const alike = types.lastIndexOf(type) - index + 1;
    const starts = freeStarts(type, taken).filter((at) => at > after);
    const possible = [...groupBy(types.slice(index), (other) => other)].every(
      ([other, { length }]) => freeStarts(other, taken).length >= length,
    );
    const found =
      possible &&
      starts
        .slice(0, starts.length - alike + 1)
        .some((at) => from(index + 1, taken | maskOf(type, at), alike > 1 ? at : -1));
    if (!found) hopeless.add(state);
    return found;
  }
  return from(0, used, -1);
}

const largestFirst = (types: readonly VgpuType[]): VgpuType[] =>
  [...groupBy(types, (type) => type).values()].sort((a, b) => sizeOf(present(b[0])) - sizeOf(present(a[0]))).flat();

const known = new WeakMap<Gpu, Map<string, number>>();

/** How many more of a type fit beside the fixed devices, if the rest of the load may go anywhere. */
export function slotRoom(
  gpu: Gpu,
  load: { counts: ReadonlyMap<VgpuType, number>; fixed?: readonly Fixed[] },
  type: VgpuType,
): number {
  const { counts, fixed = [] } = load;
  const used = usedBy(gpu, fixed);
  const floating = [...counts].flatMap(([other, count]) =>
    Array<VgpuType>(count - sum(fixed, (f) => Number(f.type === other))).fill(other),
  );
  const most = type.max - (counts.get(type) ?? 0);
  const answers = known.get(gpu) ?? new Map<string, number>();
  const key = `${type.id} ${most} ${used} ${floating
    .map(({ id }) => id)
    .sort()
    .join()}`;
  let room = answers.get(key);
  if (room === undefined) {
    room = 0;
    while (room < most && fit(largestFirst([...floating, ...Array<VgpuType>(room + 1).fill(type)]), used)) room++;
    known.set(gpu, answers.set(key, room));
  }
  return room;
}

const fixedOf = (placed: readonly Placed[]): Fixed[] =>
  placed.flatMap(({ type, at }) => (at === undefined ? [] : { type, at }));
const floatingOf = (placed: readonly Placed[]): VgpuType[] =>
  placed.flatMap(({ type, at }) => (at === undefined ? type : []));

/** A start for each of `coming`, such that the most room is left, for the largest types first. Null if they do not fit. */
export function assignSlots(gpu: Gpu, staying: readonly Placed[], coming: readonly VgpuType[]): number[] | null {
  const shapes = largestFirst(gpu.types.filter(({ slots }) => slots));
  const roomier = (a: bigint, b: bigint): number =>
    shapes.map((type) => freeStarts(type, b).length - freeStarts(type, a).length).find(Boolean) ?? 0;
  let used = usedBy(gpu, fixedOf(staying));
  const waiting = [...coming.entries()].sort(([, a], [, b]) => sizeOf(b) - sizeOf(a));
  const starts: number[] = [];
  for (let next = waiting.shift(); next; next = waiting.shift()) {
    const [index, type] = next;
    const rest = largestFirst([...waiting.map(([, other]) => other), ...floatingOf(staying)]);
    const at = freeStarts(type, used)
      .sort((a, b) => roomier(used | maskOf(type, a), used | maskOf(type, b)))
      .find((start) => fit(rest, used | maskOf(type, start)));
    if (at === undefined) return null;
    starts[index] = at;
    used |= maskOf(type, at);
  }
  return starts;
}

/** A plan counts movable devices as if they could go anywhere on their GPU. These are the ones that really must. */
export function mustShift<Spot extends Placed>(fixed: readonly Placed[], planned: readonly Spot[]): Set<Spot> {
  const shifted = new Set<Spot>();
  for (const [gpu, spots] of groupBy(
    planned.filter(({ type }) => type.slots),
    (spot) => spot.gpu,
  )) {
    const loose = new Set(spots);
    for (const spot of spots.filter(({ at }) => at !== undefined)) {
      loose.delete(spot);
      const all = [
        ...fixed.filter((seat) => seat.gpu === gpu),
        ...spots.map((other) => (loose.has(other) ? { ...other, at: undefined } : other)),
      ];
      if (fit(largestFirst(floatingOf(all)), usedBy(gpu, fixedOf(all)))) continue;
      loose.add(spot);
      shifted.add(spot);
    }
  }
  return shifted;
}
