import type { Host } from "../host/host";
import type { Config } from "../model/config";
import { ignoreRefusal, messageOf } from "../model/errors";
import { asClause } from "../model/text";
import { type UnmetRequest, unmetRequest } from "../planner/unmet-request";
import { SCHEMES } from "../schemes";
import type { Chore, Occasion } from "../schemes/scheme";
import { overlaps } from "./busy";
import { look } from "./look";
import type { Session } from "./session";

export function* choresOf(host: Host, config: Config, occasion: Occasion): Generator<Chore> {
  for (const scheme of SCHEMES) yield* scheme.chores?.(host, config, occasion) ?? [];
}

/**
 * Does what the schemes have due, except where another command is working, and brings the snapshot up to date. It returns
 * what has failed, which is due again in the next session.
 */
export async function doChores(session: Session, occasion: Occasion): Promise<UnmetRequest[]> {
  const { host, config, backend, drivers, hostLock } = session;
  const failures: UnmetRequest[] = [];
  let learned = false;
  for (const chore of choresOf(host, config, occasion)) {
    const { gpus, run, teaches = true, routine } = chore;
    if (routine && occasion === "hook" && !learned) continue;
    const scope = { gpus, uuids: [] };
    if (backend.readBusy().some((entry) => overlaps(scope, entry))) continue;
    try {
      await hostLock.yielding(scope, teaches ? run : () => drivers.keepUp(chore));
    } catch (error) {
      ignoreRefusal(error);
      const message = `Could not keep up ${gpus.join(", ") || "the GPUs"}: ${asClause(messageOf(error))}`;
      failures.push(unmetRequest("failed", null, message));
    }
    learned ||= teaches;
  }
  if (learned || hostLock.interrupted) await look(session);
  return failures;
}
