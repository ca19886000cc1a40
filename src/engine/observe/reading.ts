import { loadConfig } from "../../config/load";
import { Files } from "../../host/files";
import type { Host } from "../../host/host";
import type { Config } from "../../model/config";
import { errorCode, Failure } from "../../model/errors";
import { keepEntriesInMemory, passOverUnreadableEntries } from "../../state/boot-state";
import { explainStateError, openDatabase } from "../../state/database";
import { Store } from "../../state/store";
import { readMode } from "../../vendors/nvidia/mode-reading";
import type { View } from "../session";
import { doubtfulGpus } from "./modes";
import { redacted } from "./redaction";
import { refreshesOf } from "./refreshes";
import { snapshotOf, readerOf, unreadableNotes } from "./snapshot";
import { recordObservation } from "./sync";

export interface Reading extends View {
  /** What could not be seen, for the operator. */
  readonly blindSpots: readonly string[];
  /** Why the records could not be read, though we have the right to. */
  readonly damage: Failure | null;
}

export interface ReadOptions {
  /** Write a change of owners into history, if that can be done at once. */
  readonly recordOwners?: boolean;
  /** Ask the vendor's program about GPUs whose mode someone else may have set. */
  readonly readModes?: boolean;
}

export const WITHOUT_ROOT =
  "Without root, this cannot see profiles' records, lifetimes, reservations or other users' VMs.";

/** The same host, for a reader that may learn things but write none. */
function withOwnEntries(host: Host): Host {
  const files = new Files(host.files.root);
  keepEntriesInMemory(files, host.files);
  return { ...host, files };
}

/** The same host, for a report that must come out whatever has become of the boot state. */
export function despiteDamage(host: Host): Host {
  const own = withOwnEntries(host);
  passOverUnreadableEntries(own.files);
  return own;
}

/** A host on which the schemes have learned what no session has yet noted. That lasts for this reading alone. */
async function withRefreshesDone(host: Host, config: Config): Promise<Host> {
  if (refreshesOf(host, config, "read").next().done) return host;
  const own = withOwnEntries(host);
  for (const { run } of refreshesOf(own, config, "read")) await run();
  return own;
}

async function read(given: Host, store: Store | null, options: ReadOptions): Promise<Reading> {
  const silent = await readerOf(given).silentGpus();
  const version = store?.version();
  const { config, problems } = await loadConfig(given, store?.memo("config") ?? null);
  const host = silent.size > 0 ? given : await withRefreshesDone(given, config);
  const snapshot = snapshotOf({ reader: readerOf(host), store, config, silent });

  if (store && options.recordOwners) {
    try {
      // If a session has committed since we began to look, it knows better.
      store.transactionIfFree(() => store.version() === version && recordObservation(host, store, snapshot));
      await host.announce?.(store.history.added, false);
    } catch (error) {
      if (!/^SQLITE_(BUSY|READONLY|FULL|IOERR|CANTOPEN)/.test(errorCode(error) ?? "")) throw error;
    }
  }
  const blindSpots = host.privileged ? unreadableNotes(snapshot) : [WITHOUT_ROOT];
  const seen = { host, store, config, configProblems: problems, snapshot, blindSpots, damage: null };
  return options.readModes ? withModesRead(seen) : seen;
}

/** Only the holder of the lock may write the boot state, so what is learned here lasts for this reading alone. */
async function withModesRead(seen: Reading): Promise<Reading> {
  const doubtful = doubtfulGpus(seen, []);
  if (doubtful.length === 0) return seen;
  const host = withOwnEntries(seen.host);
  const changed = await Promise.all(doubtful.map((gpu) => readMode(host, gpu)));
  if (!changed.includes(true)) return seen;
  const { silent, sources } = seen.snapshot;
  const known = { inventory: sources.inventory };
  return { ...seen, host, snapshot: snapshotOf({ ...seen, reader: readerOf(host), silent, known }) };
}

/** Looks at the host without the lock. With records that cannot be read, it shows what the kernel has. */
export async function reading<Result>(
  host: Host,
  work: (view: Reading) => Result | Promise<Result>,
  options: ReadOptions = {},
): Promise<Result> {
  let store: Store | null = null;
  try {
    let seen: Reading;
    try {
      store = host.privileged ? new Store(openDatabase(host.files, "read")) : null;
      seen = await read(host, store, options);
    } catch (error) {
      const damage = explainStateError(error, host.files);
      if (!(damage instanceof Failure)) throw error;
      seen = { ...(await read(host, null, options)), damage };
    }
    return await work(host.viewer ? { ...redacted(seen, host.viewer.team), blindSpots: [] } : seen);
  } catch (error) {
    throw explainStateError(error, host.files);
  } finally {
    store?.close();
  }
}
