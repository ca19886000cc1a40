import { present, unique } from "../model/collections";
import type { Device, DeviceRecord, Snapshot } from "../model/device";
import { Failure } from "../model/errors";
import { eventOf } from "../model/event";
import { findProfile, type Profile } from "../model/profile";
import { compareText, quote } from "../model/text";
import { optionsFor } from "../planning/options";
import { findDevice } from "./lookup";
import { isPass, type View } from "./pass";
import { settle } from "./settle";

export interface AdoptRequest {
  /** Null for every foreign device that no other manager looks after. */
  readonly uuids: readonly string[] | null;
  readonly into: Profile | null;
  readonly profiles: readonly Profile[];
}

function suits(profile: Profile, device: Device, { gpus }: Snapshot): boolean {
  return optionsFor(profile, gpus).some(({ gpu, type }) => gpu.address === device.gpu && type.id === device.type);
}

/** Writes records for foreign devices, as they are. One that a short pool could use joins it; any other is manual. */
export async function adopt(view: View, { uuids, into, profiles }: AdoptRequest): Promise<DeviceRecord[]> {
  const { snapshot } = view;
  const named = uuids && unique(uuids.map((typed) => findDevice(snapshot, typed)));
  const unmanaged = snapshot.devices.filter(({ owners }) => !owners.some(({ kind }) => kind === "proxmox"));
  const devices = (named ?? unmanaged).filter(({ record, live }) => live && !record);
  const members = snapshot.devices.filter(({ lifetime }) => lifetime === "pool").map(({ profile }) => profile);
  const isShort = (profile: Profile): boolean =>
    members.filter((name) => findProfile([profile], name)).length < (profile.count ?? 0);
  const choosy = (profile: Profile): number => optionsFor(profile, snapshot.gpus).length;
  const pools = into ? [into] : profiles.toSorted((a, b) => choosy(a) - choosy(b) || compareText(a.name, b.name));

  const records = devices.map((device): DeviceRecord => {
    const { uuid, type, typeName } = device;
    if (into && !suits(into, device, snapshot)) {
      throw new Failure(
        "usage",
        `${uuid} is a ${typeName} on ${device.gpu}, which ${quote(into.name)} does not allow.`,
      );
    }
    const pool = pools.find((profile) => isShort(profile) && suits(profile, device, snapshot));
    if (pool) members.push(pool.name);
    const profile = pool ?? into;
    const { scheme, gpu, parent } = present(device.live);
    return {
      ...{ uuid, type, typeName, scheme, gpu, parent, intent: null, failure: null, releasedAt: null },
      lifetime: pool ? "pool" : "manual",
      profile: profile?.name ?? null,
      // Whoever made it chose its GPU.
      pinned: !pool,
      exclusive: false,
      attributes: profile?.attributes ?? [],
      createdAt: Date.now(),
    };
  });
  if (!isPass(view)) return records;
  view.store.transaction(() => {
    for (const record of records) {
      view.store.put(record);
      view.store.history.add(eventOf("adopted", record));
    }
  });
  await settle(view);
  return records;
}
