import { loadProfileFiles } from "../../config/load";
import { setLabel } from "../../engine/claims/allocate";
import { claimsOfVms } from "../../engine/claims/vm-claims";
import { execute } from "../../engine/execute/execute";
import { resync } from "../../engine/observe/sync";
import type { Session } from "../../engine/session";
import { type Host, PATHS } from "../../host/host";
import type { StoredClaim } from "../../model/claim";
import { groupBy, present } from "../../model/collections";
import { type Device, type DeviceRecord, deviceWithUuid } from "../../model/device";
import type { HostEvent } from "../../model/event";
import { gpuAt, isWhole } from "../../model/gpu";
import { describeOwner, type Owner } from "../../model/owner";
import { ALL_TIME } from "../../model/period";
import { typeOn } from "../../model/slice";
import { printable, quote } from "../../model/text";
import { occupancyOf } from "../../planner/capacity/occupancy";
import { fits, withDevices } from "../../planner/capacity/rules";
import { withStoppedVmsStarting } from "../../planner/placement/stopped-vms";
import type { RecordStep } from "../../planner/steps";
import { isHypervisor } from "../../platforms";
import type { Backup } from "../../state/backup";
import { openDatabase } from "../../state/database";
import { HISTORY_ROWS } from "../../state/history";
import { type Memos, Store } from "../../state/store";
import { adoptDevices, managerOf } from "../devices/adopt";

/** Something of a backup that gave way to what is newer. This shape is the JSON that programs read. */
export interface LeftOut {
  readonly subject: string;
  readonly why: string;
}

/** For history. A dry run's session has a copy of the records that has no past. */
function withHostStore<Result>({ files }: Host, read: (store: Store) => Result): Result {
  const store = new Store(openDatabase(files, "read"));
  try {
    return read(store);
  } finally {
    store.close();
  }
}

/** Whether a record is that of a device in the kernel. Where the kernel has no UUIDs, only its place can tell. */
const isRecordOf = (record: DeviceRecord, { uuid, live, handover }: Device): boolean =>
  handover.by !== "address"
    ? uuid === record.uuid
    : !record.vacated && live?.parent === record.parent && live.type === record.type;

const FROM_BACKUP = "from a backup";

async function addRecords(session: Session, records: readonly DeviceRecord[]): Promise<void> {
  const steps = records.map((record): RecordStep => {
    return { action: "adopt", record: { ...record, intent: null, releasedAt: null }, why: FROM_BACKUP };
  });
  await execute(session, { records: steps });
}

/** Whether the database is a new one, whose only records are those of a restore that was cut short before its history. */
function knowsNothing({ host }: Session): boolean {
  return withHostStore(host, (store) =>
    store.records().every(({ uuid }) => {
      const [first] = store.history.events({ uuid, period: ALL_TIME, limit: HISTORY_ROWS });
      return first?.detail === FROM_BACKUP;
    }),
  );
}

/** With the database lost, devices that were made after the backup look foreign, and their pools would be filled twice. */
async function adoptNewer(session: Session, { files, foreign }: Backup): Promise<void> {
  const names = [...files.keys()].filter((file) => file !== PATHS.config);
  const { profiles } = await loadProfileFiles(
    names,
    names.map((file) => present(files.get(file)).content),
  );
  const { snapshot } = session;
  const isNewer = (device: Device): boolean =>
    !device.record && !foreign.includes(device.uuid) && managerOf(device, snapshot) === null;
  const uuids = snapshot.devices.filter(isNewer).map(({ uuid }) => uuid);
  await adoptDevices(session, { uuids, into: null, profiles });
}

/** What has been undone since a backup. */
type Undone = Readonly<Record<"removed" | "released" | "undrained", readonly HostEvent[]>>;

/** Those are the host's events that the backup does not know. Their times cannot tell, since clocks are set. */
function undoneSince({ host }: Session, older: Store): Undone {
  function since(store: Store, event: keyof Undone): HostEvent[] {
    const query = { uuid: null, period: ALL_TIME, limit: HISTORY_ROWS, event };
    const known = new Set(older.history.events(query).map((each) => JSON.stringify(each)));
    return store.history.events(query).filter((each) => !known.has(JSON.stringify(each)));
  }
  return withHostStore(host, (store) => ({
    removed: since(store, "removed"),
    released: since(store, "released"),
    undrained: since(store, "undrained"),
  }));
}

/** Returns the function that takes a record's room, if the host's devices and the earlier calls have left it. */
function roomTaker({ snapshot }: Session): (record: DeviceRecord) => boolean {
  const { loads: taken, placedDevices } = occupancyOf(withStoppedVmsStarting(snapshot) ?? snapshot);
  const loads = new Map(taken);
  const parents = new Set([...placedDevices.values()].map(({ parent }) => parent));
  return (record) => {
    const gpu = gpuAt(snapshot.gpus, record.gpu);
    const type = gpu && typeOn(gpu, record.type);
    // An on-demand device takes no room, and the backup's own devices had theirs beside each other.
    if (!gpu || !type || record.lifetime === "on-demand" || taken.get(gpu)?.total === 0) return true;
    const load = present(loads.get(gpu));
    if (
      !fits(gpu, load, type, record.exclusive) ||
      (!isWhole(type) && record.parent !== null && parents.has(record.parent))
    )
      return false;
    loads.set(gpu, withDevices(load, type, 1, record.exclusive));
    return true;
  };
}

/** Brings back the records of devices that are not in the kernel. */
async function restoreAbsent(
  session: Session,
  older: Store,
  undone: Undone,
  absent: readonly DeviceRecord[],
): Promise<LeftOut[]> {
  const { snapshot } = session;
  const destroyed = new Set(undone.removed.map(({ uuid }) => uuid));
  const named = claimsOfVms(snapshot);
  const isNamed = ({ uuid }: DeviceRecord): boolean => named.on(uuid).length > 0;
  const labels = groupBy(
    older.claims().filter(({ role }) => role === "assigned"),
    ({ uuid }) => uuid,
  );
  const known = new Set(older.records().map(({ uuid }) => uuid));
  const served = new Set(snapshot.claims.flatMap(({ uuid, owner }) => (known.has(uuid) ? [] : owner.id)));
  const takeRoom = roomTaker(session);

  function objection(record: DeviceRecord): string | null {
    if (destroyed.has(record.uuid)) return "it was destroyed after the backup";
    if (labels.get(record.uuid)?.some(({ owner }) => served.has(owner.id))) return "its owner has a newer device";
    return takeRoom(record) ? null : `newer devices have its room on ${record.gpu}`;
  }

  // A VM cannot start without a device that it names. Where its room has gone, `apply` finds it another place.
  const records = absent
    .filter(isNamed)
    .map((record) => (takeRoom(record) ? record : { ...record, gpu: null, parent: null, pinned: false }));
  const left: LeftOut[] = [];
  for (const record of absent.filter((each) => !isNamed(each))) {
    const why = objection(record);
    if (why === null) records.push(record);
    else left.push({ subject: record.uuid, why });
  }
  await addRecords(session, records);
  return left;
}

/** Why a label of the backup no longer belongs on its device. A plain process that has the device may be the label's. */
function labelObjection(older: Store, undone: Undone, { uuid, owner }: StoredClaim, device: Device): string | null {
  const then = older.history.openOwnershipPeriods().get(uuid) ?? [];
  const isRival = ({ id, kind }: Owner): boolean =>
    (isHypervisor(kind) || kind === "assigned" || kind === "kubernetes") &&
    !then.some((period) => period.owner.id === id);
  const rival = device.owners.find(isRival);
  if (rival) return `${printable(describeOwner(rival))} has the device now`;
  const isOfLabel = (event: HostEvent): boolean =>
    event.uuid === uuid && event.owner?.kind === owner.kind && event.owner.name === owner.name;
  return undone.released.some(isOfLabel) ? "it was taken off after the backup" : null;
}

async function restoreLabels(session: Session, older: Store, undone: Undone): Promise<LeftOut[]> {
  const left: LeftOut[] = [];
  for (const label of older.claims().filter(({ role }) => role === "assigned")) {
    const { uuid, owner } = label;
    const device = deviceWithUuid(session.snapshot, uuid);
    if (!device || device.owners.some(({ id }) => id === owner.id)) continue;
    const why = labelObjection(older, undone, label, device);
    if (why === null) await setLabel(session, uuid, owner.name);
    else left.push({ subject: `the label ${quote(owner.name)} of ${uuid}`, why });
  }
  return left;
}

async function restoreDrains(session: Session, older: Store, undone: Undone): Promise<LeftOut[]> {
  const { store } = session;
  const reopened = new Set(undone.undrained.map(({ gpu }) => gpu));
  const open = (older.memo("drained") ?? []).filter((gpu) => !store.memo("drained")?.includes(gpu));
  await execute(session, { records: open.flatMap((gpu) => (reopened.has(gpu) ? [] : { action: "drain", gpu })) });
  return open.flatMap((gpu) =>
    reopened.has(gpu) ? { subject: `the drain of ${gpu}`, why: "it was undrained after the backup" } : [],
  );
}

/** What has been learned of the cards, and what the operator has asked for. The host's own word comes first. */
function restoreMemos(store: Store, older: Store): void {
  for (const key of ["matchedVms", "facts", "offerings"] as const) {
    const known = older.memo(key);
    if (known) store.remember(key, { ...known, ...store.memo(key) } as Memos[typeof key]);
  }
  for (const key of ["cdi", "profileOrder"] as const) {
    const known = store.memo(key) ?? older.memo(key);
    if (known !== null) store.remember(key, known);
  }
}

/** What the host knows now is newer than any backup, so a backup only adds what does not go against it. */
export async function restoreRecords(session: Session, backup: Backup): Promise<LeftOut[]> {
  const older = backup.store;
  const undone = undoneSince(session, older);
  function missing(): DeviceRecord[] {
    const recorded = new Set(session.store.records().map(({ uuid }) => uuid));
    return older.records().filter(({ uuid }) => !recorded.has(uuid));
  }
  const wasLost = knowsNothing(session);
  const unrecorded = session.snapshot.devices.filter(({ live, record }) => live && !record);
  await addRecords(
    session,
    missing().filter((record) => unrecorded.some((device) => isRecordOf(record, device))),
  );
  if (wasLost) await adoptNewer(session, backup);

  // A device that was being made while the backup was taken had been given to nobody.
  const absent = missing().filter(({ intent }) => intent !== "create");
  const left = [
    ...(await restoreAbsent(session, older, undone, absent)),
    ...(await restoreLabels(session, older, undone)),
    ...(await restoreDrains(session, older, undone)),
  ];
  restoreMemos(session.store, older);
  await resync(session, "claims");
  return left;
}
