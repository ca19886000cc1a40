import { ALL_TIME } from "../../model/period";
import type { History } from "../../state/history";

/** When an owner's unbroken ownership of a device began, and whether it was running on the device then. */
interface Tenure {
  readonly since: number;
  readonly inUse: boolean;
  /** When it first had the device at all, which a restored history still knows. */
  readonly first: number;
}

/** Of several owners of one device, the one that has had it the longest. Null if history met them at one moment. */
export function longestOwner<Who extends { readonly id: string }>(
  history: History | undefined,
  uuid: string,
  owners: readonly Who[],
): Who | null {
  const tenures = new Map<string, Tenure & { until: number | null }>();
  for (const { owner, since, until, use } of history?.ownershipPeriods({ uuid, period: ALL_TIME }) ?? []) {
    const before = tenures.get(owner.id);
    const isUnbroken = before && (before.until ?? since) >= since;
    tenures.set(
      owner.id,
      isUnbroken ? { ...before, until } : { since, until, inUse: use !== null, first: before?.first ?? since },
    );
  }
  const tenureOf = ({ id }: Who): Tenure => {
    const tenure = tenures.get(id);
    return tenure?.until === null ? tenure : { since: Number.MAX_SAFE_INTEGER, inUse: false, first: 0 };
  };
  const compare = (one: Who, other: Who): number => {
    const [a, b] = [tenureOf(one), tenureOf(other)];
    return a.since - b.since || Number(b.inUse) - Number(a.inUse) || a.first - b.first;
  };
  const [first, second] = owners.toSorted(compare);
  return first && second && compare(first, second) < 0 ? first : null;
}
