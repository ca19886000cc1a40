import type { Snapshot } from "../model/device";
import { reservesRoom } from "./occupancy";
import type { Step } from "./steps";

/** For each step that creates, the parent to create on: the GPU itself, or a free VF, its old one for choice. */
export function chooseParents({ devices }: Snapshot, steps: readonly Step[]): Map<Step, string> {
  const changing = new Set(steps.flatMap((step) => ("device" in step ? step.device.uuid : [])));
  const others = devices.filter(({ uuid }) => !changing.has(uuid));
  const taken = new Set(others.flatMap(({ live }) => live?.parent ?? []));
  const reserved = new Set(others.filter(reservesRoom).map(({ parent }) => parent));
  const parents = new Map<Step, string>();
  const give = (step: Step, parent: string | undefined): void => {
    if (parent === undefined) return;
    parents.set(step, parent);
    taken.add(parent);
  };
  const creating = steps.filter((step) => "to" in step);
  for (const step of creating) {
    const { address, vfs } = step.to.gpu;
    const before = "device" in step ? step.device.parent : null;
    give(step, vfs === null ? address : vfs.find((vf) => vf === before && !taken.has(vf)));
  }
  for (const step of creating.filter((other) => !parents.has(other))) {
    const free = (step.to.gpu.vfs ?? []).filter((vf) => !taken.has(vf));
    give(step, free.find((vf) => !reserved.has(vf)) ?? free[0]);
  }
  return parents;
}
