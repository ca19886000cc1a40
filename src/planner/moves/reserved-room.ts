import { sum } from "../../model/collections";
import type { Snapshot } from "../../model/device";
import type { Profile } from "../../model/profile";
import { candidatesFor } from "../placement/candidates";
import { Placer } from "../placement/placer";
import type { DeviceRequest } from "../placement/request";
import { reservesAfter, reservesOf } from "../placement/reserves";
import { isExclusive, type Loads, type ResolvedRequest } from "../placement/resolved-request";
import type { PendingDevice } from "./direct";

/** The room that the profiles' reserves keep before any move. It is on no particular GPU, so moves may shift it. */
export class ReservedRoom {
  /** The devices that it stands for, without those that `requests` take of their own profiles' reserves. */
  readonly sets: readonly (ResolvedRequest & PendingDevice)[];

  constructor(
    private readonly snapshot: Snapshot,
    profiles: readonly Profile[],
    requests: readonly DeviceRequest[] = [],
  ) {
    this.sets = reservesAfter(reservesOf(snapshot, profiles), requests).map(({ name, selector, count }) => ({
      key: name,
      count,
      policy: selector.policy,
      exclusive: isExclusive(selector),
      candidates: candidatesFor(selector, snapshot.gpus).filter(({ gpu }) => gpu.closed === null),
      existing: [],
    }));
  }

  get count(): number {
    return sum(this.sets, ({ count }) => count);
  }

  fitsBeside(loads: Loads): boolean {
    return this.count === 0 || new Placer(this.snapshot.solver, loads).all(this.sets) !== null;
  }

  /** How many of its devices have no room beside these loads. */
  shortfall(loads: Loads): number {
    if (this.fitsBeside(loads)) return 0;
    const most = new Placer(this.snapshot.solver, loads).solve(
      this.sets.map((set) => ({ ...set, count: 0 })),
      this.sets.map(({ count }) => count),
    );
    return this.count - sum(most ?? [], ({ added }) => added.length);
  }
}
