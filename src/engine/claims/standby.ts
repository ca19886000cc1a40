import { groupBy, present } from "../../model/collections";
import type { Device } from "../../model/device";
import { findProfile, type Profile } from "../../model/profile";
import { placeStandby } from "../../planner/placement/standby";
import { recordedAt, type RecordStep } from "../../planner/steps";
import type { UnmetRequest } from "../../planner/unmet-request";
import { standbySelectorOf } from "../../planner/vms/standby-moves";
import { affinityFor } from "./affinity";
import { execute } from "../execute/execute";
import type { Session } from "../session";

/**
 * Records other places for the standby devices of one VM, all or none, and returns why if there are none. The VM's
 * definition is rewritten afterwards, without the lock. With `now`, they must fit beside the VMs that are running.
 */
export async function moveStandby(
  session: Session,
  devices: readonly Device[],
  profiles: readonly Profile[],
  { now = false } = {},
): Promise<UnmetRequest | null> {
  const moving = new Set(devices.map(({ uuid }) => uuid));
  let others = session.snapshot.devices.filter(({ uuid }) => !moving.has(uuid));
  const records: RecordStep[] = [];
  for (const alike of groupBy(devices, ({ profile }) => profile).values()) {
    const first = present(alike[0]);
    const selector = standbySelectorOf(first, profiles);
    const request = { selector, profile: findProfile(profiles, first.profile), count: alike.length };
    const beside = others.filter(({ owners }) => owners.some(({ id }) => id === first.owners[0]?.id));
    const affinity = await affinityFor(session, [request], beside);
    const view = { ...session.snapshot, devices: others };
    const unreserved = placeStandby(view, request, affinity, { now, reserving: profiles });
    // A start is refused reserved room, but a VM that is off is still better there than on a card that is closed.
    const result = unreserved.placed || now ? unreserved : placeStandby(view, request, affinity);
    if (!result.placed) return result.unmetRequest;

    for (const [index, device] of alike.entries()) {
      const { parent, ...to } = present(result.places[index]);
      const place = { ...recordedAt(to), gpu: parent && to.gpu.address, parent };
      const record = { ...present(device.record), ...place, vacated: true };
      records.push({ action: "reserve", record, why: `from ${device.parent ?? "an mdev"}` });
      // Held, so that the VM's other devices leave it its room.
      others = [...others, { ...device, ...place, record, held: true }];
    }
  }
  await execute(session, { records });
  return null;
}
