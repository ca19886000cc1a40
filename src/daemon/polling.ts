import { setTimeout as sleep } from "node:timers/promises";
import { Engine } from "../engine/engine";
import type { Host } from "../host/host";
import { messageOf } from "../model/errors";
import { checkHealth } from "../operations/devices/health";
import { recordUse } from "../operations/devices/record-use";
import { upkeepStamp } from "../schemes/slices/upkeep";

/** A question about something that fires no event when it changes. */
export interface Poll {
  readonly what: string;
  readonly everyMs: number;
  hasChanged(signal: AbortSignal): boolean | Promise<boolean>;
}

interface Listeners {
  changed(this: void): void;
  failed(this: void, message: string): void;
}

/** A program that is slow or hangs is asked less often: the gap is at least this many times as long as it took. */
const GAP_PER_WAIT = 10;

/** What the daemon and the Kubernetes agent both keep asking. */
export function hostPolls(host: Host): Poll[] {
  let stamp = "";
  function haveSlicesChanged(): boolean {
    const before = stamp;
    stamp = upkeepStamp(host.files);
    return stamp !== before;
  }
  return [
    { what: "GPUs' health", everyMs: 30_000, hasChanged: (signal) => checkHealth(Engine.real(host), signal) },
    { what: "GPUs' use", everyMs: 30_000, hasChanged: (signal) => recordUse(Engine.real(host), signal) },
    // While MPS is down, new processes have no limit.
    { what: "slices", everyMs: 2000, hasChanged: haveSlicesChanged },
  ];
}

async function repeat(poll: Poll, listeners: Listeners, signal: AbortSignal): Promise<void> {
  let lastError: string | null = null;
  while (!signal.aborted) {
    const started = performance.now();
    try {
      if (await poll.hasChanged(signal)) listeners.changed();
      lastError = null;
    } catch (error) {
      if (lastError !== messageOf(error) && !signal.aborted)
        listeners.failed(`The ${poll.what} could not be checked: ${messageOf(error)}`);
      lastError = messageOf(error);
    }
    const gapMs = Math.max(poll.everyMs, GAP_PER_WAIT * (performance.now() - started));
    await sleep(gapMs, null, { signal }).catch(() => null);
  }
}

/** Keeps asking until the signal. It runs beside the passes, so that it delays no device. */
export async function keepPolling(polls: readonly Poll[], listeners: Listeners, signal: AbortSignal): Promise<void> {
  await Promise.all(polls.map((poll) => repeat(poll, listeners, signal)));
}
