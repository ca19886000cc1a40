import { garbageSteps } from "../../planner/leftovers";
import { collectDeparted } from "../claims/departures";
import { collectAbandoned } from "../claims/renaming";
import { isBusy } from "../busy";
import { execute, type ExecuteOptions } from "./execute";
import type { Session } from "../session";

/**
 * Frees the on-demand devices that no VM needs, other than those that are `spared`. A grace may end during a removal, so
 * it goes on until the snapshot shows nothing that is due. Returns the UUIDs of those that the kernel would not give up.
 */
export async function collectGarbage(
  session: Session,
  spared: Iterable<string | null> = [],
  options: Pick<ExecuteOptions, "last"> = {},
): Promise<string[]> {
  const tried = new Set(spared);
  const refused: string[] = [];
  const left = (): Set<string | null> => new Set([...tried, ...session.unremovable]);
  for (;;) {
    await collectAbandoned(session, left());
    await collectDeparted(session, left());
    const { snapshot, unremovable } = session;
    const devices = garbageSteps(snapshot).filter(
      ({ device }) => !tried.has(device.uuid) && !unremovable.has(device.uuid) && !isBusy(snapshot.busy, device),
    );
    if (devices.length === 0) return refused;
    const stop = await execute(session, { devices }, options);
    for (const { uuid } of stop ? [stop] : devices.map(({ device }) => device)) tried.add(uuid);
    if (stop) refused.push(stop.uuid);
    if (stop && stop.kind !== "held") unremovable.add(stop.uuid);
  }
}
