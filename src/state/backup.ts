import { errorCode, Failure, messageOf } from "../model/errors";
import { printable } from "../model/text";
import { APPLICATION_ID, upgradeSchema, openSqlite } from "./database";
import { MIGRATIONS } from "./migrations";
import { Store } from "./store";

/** A backup is a copy of state.db with these tables more, so it opens in every release that the database would. */
const TABLES = `
  CREATE TABLE backup_files (path TEXT PRIMARY KEY, content BLOB NOT NULL) STRICT;
  CREATE TABLE backup_foreign (uuid TEXT PRIMARY KEY) STRICT;`;

/** Far above a full history, which takes about 40 MiB. */
export const MAX_BACKUP_BYTES = 256 * 1024 * 1024;

export interface BackupContents {
  /** config.yaml and the profiles, by their paths on the host. */
  readonly files: ReadonlyMap<string, Buffer>;
  /** The devices that were someone else's. */
  readonly foreign: readonly string[];
}

export interface Backup extends BackupContents {
  readonly store: Store;
}

export function packBackup(store: Store, { files, foreign }: BackupContents): Buffer {
  const db = openSqlite(store.serialize());
  try {
    db.exec(TABLES);
    for (const entry of files) db.prepare("INSERT INTO backup_files VALUES (?, ?)").run(entry);
    for (const uuid of foreign) db.prepare("INSERT INTO backup_foreign VALUES (?)").run(uuid);
    return db.serialize();
  } finally {
    db.close();
  }
}

export function unpackBackup(name: string, bytes: Buffer): Backup {
  const refuse = (why: string): Failure => new Failure("usage", `${printable(name)} ${why}. Nothing was changed.`);
  if (bytes.length > MAX_BACKUP_BYTES) throw refuse(`is larger than any backup, ${MAX_BACKUP_BYTES >> 20} MiB`);
  try {
    const db = openSqlite(bytes);
    const isOurs = db.pragma("application_id", { simple: true }) === APPLICATION_ID;
    if (!isOurs || (db.pragma("table_info(backup_files)") as unknown[]).length === 0)
      throw refuse("is not a backup of vgpuctl's");
    if ((db.pragma("user_version", { simple: true }) as number) > MIGRATIONS.length)
      throw refuse("is from a newer vgpuctl");
    upgradeSchema(db);
    const store = new Store(db);
    const [damage] = store.check();
    if (damage !== undefined) throw refuse(`is damaged (${printable(damage)})`);
    return {
      store,
      files: new Map(db.prepare("SELECT path, content FROM backup_files").raw().all() as [string, Buffer][]),
      foreign: db.prepare("SELECT uuid FROM backup_foreign").pluck().all() as string[],
    };
  } catch (error) {
    if (!errorCode(error)?.startsWith("SQLITE_")) throw error;
    throw refuse(`is damaged, or is not a backup of vgpuctl's (${messageOf(error)})`);
  }
}
