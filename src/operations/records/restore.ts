import path from "node:path";
import { isProfileFile } from "../../config/load";
import type { Engine } from "../../engine/engine";
import { aliveNow, billedUntil } from "../../engine/observe/billing-clock";
import { type Session, waitForOthers } from "../../engine/session";
import type { Files } from "../../host/files";
import { PATHS } from "../../host/host";
import { Failure } from "../../model/errors";
import { ALL_TIME } from "../../model/period";
import { printable, quote } from "../../model/text";
import type { Backup, SettingsFile } from "../../state/backup";
import { placeOldUse } from "../../state/from-format-1";
import type { Store } from "../../state/store";
import { readBackup, settingsFiles } from "./backup";
import { withNewerProfiles } from "./newer-profiles";
import { type LeftOut, restoreRecords } from "./restore-records";

export interface RestoreResult {
  readonly written: readonly string[];
  readonly removed: readonly string[];
  /** Where the files that were replaced or removed have gone. */
  readonly setAside: string | null;
  readonly left: readonly LeftOut[];
}

const isSettingsFile = (file: string): boolean =>
  file === PATHS.config || (file === `${PATHS.profiles}/${path.basename(file)}` && isProfileFile(path.basename(file)));

/** No more readable than it was, or is now. Where the backup has no mode, a profile's `env` may be a secret. */
function restoredMode({ content, mode }: SettingsFile, now: SettingsFile | undefined): number {
  const then = mode ?? now?.mode ?? (/\benv\b/.test(content.toString()) ? 0o600 : 0o644);
  return then & (now?.mode ?? 0o777) & 0o777;
}

/** The file that a link leads to, so that the link stays. One that leads nowhere, or out of the root, is replaced. */
function behindLink(files: Files, file: string): string {
  const target = files.resolve(file);
  return target !== null && files.stat(target)?.ino === files.stat(file)?.ino ? target : file;
}

/** Makes config.yaml and the profiles those that are wanted. What they were is kept. */
function restoreFiles(files: Files, wanted: Backup["files"]): Omit<RestoreResult, "left"> {
  const now = settingsFiles(files);
  const differs = (file: string): boolean =>
    wanted.get(file)?.content.equals(now.get(file)?.content ?? Buffer.of(0)) !== true;
  const folder = `${PATHS.stateFolder}/before-restore-${new Date().toISOString().replace(/[-:]/g, "")}`;
  const replaced = [...now].filter(([file]) => differs(file));
  for (const [file, { content }] of replaced)
    files.save(folder + file.slice(path.dirname(PATHS.config).length), content, 0o600);

  const written = [...wanted].filter(([file]) => differs(file));
  const removed = [...now.keys()].filter((file) => !wanted.has(file));
  files.makeFolder(PATHS.profiles);
  for (const [file, kept] of written)
    files.save(behindLink(files, file), kept.content, restoredMode(kept, now.get(file)));
  for (const file of removed) files.remove(file);
  return {
    written: written.map(([file]) => files.path(file)),
    removed: removed.map((file) => files.path(file)),
    setAside: replaced.length > 0 ? files.path(folder) : null,
  };
}

function restoreHistory({ store, snapshot }: Session, older: Store): void {
  placeOldUse(older, snapshot.gpus);
  const [lastEvent] = older.history.events({ uuid: null, period: ALL_TIME, limit: 1 });
  const taken = Math.max(older.memo("lastAlive")?.time ?? 0, lastEvent?.time ?? 0);
  store.history.prepend(older.history, taken, billedUntil(store.memo("lastAlive"), aliveNow(snapshot.now)));
  if (older.memo("hasUnplacedUse")) store.remember("hasUnplacedUse", true);
  const lostBefore = older.memo("useLostBefore");
  if (lostBefore !== null)
    store.remember("useLostBefore", Math.min(lostBefore, store.memo("useLostBefore") ?? Infinity));
}

/** Brings back records, history, profiles and config.yaml. It makes no device: the next `apply` does. */
export async function restore(engine: Engine, file: string): Promise<RestoreResult> {
  const backup = readBackup(file);
  try {
    const stray = [...backup.files.keys()].find((name) => !isSettingsFile(name));
    if (stray !== undefined)
      throw new Failure("usage", `${printable(file)} holds ${quote(stray)}, which is no profile. Nothing was changed.`);
    return await engine.withLock(async (session) => {
      waitForOthers(session);
      const files = await withNewerProfiles(backup.files, settingsFiles(session.host.files));
      // Records first: profiles without them would have their pools filled beside the devices that exist.
      const left = await restoreRecords(session, { ...backup, files });
      session.store.transaction(() => restoreHistory(session, backup.store));
      return { ...restoreFiles(session.host.files, files), left };
    });
  } finally {
    backup.store.close();
  }
}
