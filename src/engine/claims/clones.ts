import { groupBy } from "../../model/collections";
import { findProfile, type Profile } from "../../model/profile";
import type { VmDefinition } from "../../model/vm";
import { editableVms } from "../../planner/vms/definitions";
import type { Fleet } from "../../planner/vms/reshape";
import { crowdedFinder } from "../../planner/vms/standby-moves";
import { longestOwner } from "../observe/tenure";
import type { View } from "../session";

/** The host's VMs as a plan sees them. A clone has a copy of its original's notes, and history tells the two apart. */
export function fleetOf(view: View, profiles: readonly Profile[]): Fleet {
  const { snapshot: scene } = view;
  const notes = editableVms(scene).flatMap((vm) => vm.attached.map(({ uuid }) => ({ uuid, vm })));
  const noting = groupBy(notes, ({ uuid }) => uuid);
  const sharers = (uuid: string): VmDefinition[] => (noting.get(uuid) ?? []).map(({ vm }) => vm);
  const originals = new Map<string, VmDefinition | null>();
  function original(uuid: string): VmDefinition | null {
    if (!originals.has(uuid)) originals.set(uuid, longestOwner(view.store?.history, uuid, sharers(uuid)));
    return originals.get(uuid) ?? null;
  }
  let findCrowded: Fleet["crowded"] | undefined;
  return {
    scene,
    profiles,
    isCopy({ id }, uuid) {
      const vms = sharers(uuid);
      return vms.length > 1 && vms.some((vm) => vm.id === id) && (original(uuid)?.id ?? id) !== id;
    },
    rivalsFor: (uuid) => (sharers(uuid).length > 1 && !original(uuid) ? sharers(uuid) : []),
    // Without its profile, nothing says where else a device may go.
    crowded: (devices) =>
      (findCrowded ??= crowdedFinder(scene, profiles))(devices.filter(({ profile }) => findProfile(profiles, profile))),
  };
}
