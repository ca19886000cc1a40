import { setTimeout as sleep } from "node:timers/promises";

const POLL_MS = 250;

/** Returns once `holds` is false, or when the patience has run out. The caller's next step finds out which. */
export async function waitWhile(holds: () => boolean, patienceMs: number): Promise<void> {
  for (let waited = 0; waited < patienceMs && holds(); waited += POLL_MS) await sleep(POLL_MS);
}
