import { Failure } from "../model/errors";
import { complaint, runProgram } from "./programs";

// Users and groups come from the system's own lookup, which may be LDAP. Callers are real, also under a root prefix.

const NOT_FOUND = 2;

/** The name of the entry with this name or number. Null if there is none. */
export async function lookUp(database: "passwd" | "group", key: string, timeoutMs?: number): Promise<string | null> {
  const said = await runProgram("getent", ["--", database, key], { timeoutMs });
  if (said.status === NOT_FOUND) return null;
  if (said.status !== 0) throw new Failure("failed", `getent has failed: ${complaint(said)}`);
  return said.stdout.slice(0, said.stdout.indexOf(":"));
}

/** id exits 1 over a group that has no name, and still lists the others. */
async function groupsOf(user: string): Promise<string[]> {
  const { stdout } = await runProgram("id", ["--zero", "--groups", "--name", "--", user]);
  return stdout.split("\0").filter(Boolean);
}

export interface UnixAccount {
  readonly user: string;
  readonly groups: readonly string[];
}

/** A `run` asks three times, and each lookup starts programs. */
const ACCOUNT_LASTS_MS = 10_000;
const accounts = new Map<number, Promise<UnixAccount | null>>();

/** Null for a uid that has no name. */
export function accountOfUid(uid: number): Promise<UnixAccount | null> {
  const known = accounts.get(uid);
  if (known) return known;
  const found = lookUp("passwd", String(uid)).then(async (user) =>
    user === null ? null : { user, groups: await groupsOf(user) },
  );
  accounts.set(uid, found);
  setTimeout(() => accounts.delete(uid), ACCOUNT_LASTS_MS).unref();
  return found;
}
