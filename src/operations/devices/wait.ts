import fs from "node:fs";
import path from "node:path";
import { loadProfiles } from "../../config/load";
import { rulesOf, standingsIn, TURNS, type Turns, waitersOf } from "../../engine/claims/queue";
import type { Engine } from "../../engine/engine";
import { addJob, endJob } from "../../engine/jobs/jobs";
import { Refusal, refuse } from "../../engine/refusals";
import type { Session } from "../../engine/session";
import type { Files } from "../../host/files";
import { present, unique } from "../../model/collections";
import type { Demand } from "../../model/demand";
import { eventOf } from "../../model/event";
import type { OwnerRef } from "../../model/owner";
import type { DeviceSelector } from "../../model/profile";
import { whyNever } from "../../planner/queue";

/** Timers cannot be set further ahead. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface Patience {
  readonly waitMs: number;
  /** Told the request's place in the queue, from 1, whenever that changes. */
  readonly onPlace?: (place: number) => void;
  /** Ends the wait, and leaves the request its place for as long as its process lives. */
  readonly signal?: AbortSignal;
}

export interface QueuedRequest<Result> extends Patience {
  /** Its id is that of the process that asks, with or without a suffix. */
  readonly waiter: OwnerRef;
  demand(this: void, session: Session): Promise<Demand>;
  /** `selector` is the demand's, less the GPUs that earlier requests are waiting for. */
  serve(this: void, session: Session, selector: DeviceSelector): Promise<Result>;
}

/** A damaged file counts as missing, since the next session writes it anew. */
function readTurns(files: Files): Turns | null {
  try {
    return JSON.parse(files.text(TURNS) ?? "null") as Turns | null;
  } catch (error) {
    if (error instanceof SyntaxError) return null;
    throw error;
  }
}

/** Until a session says that this waiter may go, in other words than it said last, or until the time is up. */
function untilTurn(files: Files, id: string, tried: string, deadline: number, patience: Patience): Promise<string> {
  const { onPlace, signal } = patience;
  return new Promise<string>((resolve, reject) => {
    const end = (settle: () => void): void => {
      watcher.close();
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      settle();
    };
    const abort = (): void => end(() => reject(signal?.reason as Error));
    const look = (): void => {
      const turns = readTurns(files);
      const said = JSON.stringify(turns);
      if (turns?.mayGo.includes(id) && said !== tried) end(() => resolve(said));
      else if (turns?.queue.includes(id)) onPlace?.(turns.queue.indexOf(id) + 1);
    };
    const watcher = fs.watch(
      files.path(path.dirname(TURNS)),
      (_event, name) => name === path.basename(TURNS) && look(),
    );
    watcher.on("error", (error) => end(() => reject(error)));
    const timer = setTimeout(() => end(() => resolve(tried)), Math.min(deadline - performance.now(), LONGEST_TIMER_MS));
    signal?.addEventListener("abort", abort);
    if (signal?.aborted) abort();
    else look();
  });
}

/** One try. Null means that the request has its place in the queue. */
async function tryTurn<Result>(
  session: Session,
  { waiter, demand: demandIn, serve }: QueuedRequest<Result>,
  leftMs: number,
): Promise<{ result: Result } | null> {
  const { store, snapshot } = session;
  const demand = await demandIn(session);
  const own = store.jobs.find(waiter, "wait");
  const earlier = waitersOf(session).filter(({ id }) => id < (own?.id ?? Infinity));
  const go = async (selector: DeviceSelector): Promise<{ result: Result }> => {
    const result = await serve(session, selector);
    const detail = own && `for ${Math.round((Date.now() - own.since) / 1000)} s`;
    if (detail) store.history.add(eventOf("waited", { profile: demand.profile, owner: waiter, detail }));
    endJob(store, own);
    return { result };
  };
  if (earlier.length === 0 && leftMs <= 0) return go(demand.selector);

  const { profiles } = await loadProfiles(session.host, { cached: true });
  const standing = present(standingsIn(session, profiles, [...earlier.map((job) => job.demand), demand]).at(-1));
  if (standing.waitsFor === null) {
    const gpus = earlier.length > 0 ? unique(standing.devices.flatMap(({ gpu }) => gpu ?? [])) : demand.selector.gpus;
    try {
      return await go({ ...demand.selector, gpus });
    } catch (error) {
      // A driver may have less room than it shows.
      if (leftMs <= 0 || !(error instanceof Refusal && error.reason === "noRoom")) throw error;
    }
  } else if (leftMs <= 0) {
    if (earlier.length === 0) return go(demand.selector);
    throw refuse(session, standing.unmetRequest, waiter);
  }
  const never = whyNever(demand, snapshot, rulesOf(session, profiles));
  if (never) throw refuse(session, never, waiter);
  const timing = { held: waiter.id, deadlineInMs: Math.ceil(leftMs) };
  // Turns are worked out from the stored demand, and its team or its profile may have changed.
  if (own) store.jobs.amend(own, { kind: "wait", demand, since: own.since });
  else addJob(store, snapshot.now, waiter, { kind: "wait", demand, since: Date.now() }, timing);
  return null;
}

/** Gives up a request's place, if it has one. */
export const leaveQueue = (engine: Engine, waiter: Pick<OwnerRef, "id">): Promise<void> =>
  engine.withLock(({ store }) => endJob(store, store.jobs.find(waiter, "wait")));

/** Serves a request in its turn, or refuses it when its time is up. It holds no lock while it waits. */
export async function inTurn<Result>(engine: Engine, request: QueuedRequest<Result>): Promise<Result> {
  const { waiter, waitMs, onPlace, signal } = request;
  const deadline = performance.now() + waitMs;
  let place = 0;
  const tell = (now: number): void => {
    if (now !== place) onPlace?.((place = now));
  };
  for (let tried = "", isQueued = false; ; isQueued = true) {
    try {
      const served = await engine.withLock((session) => tryTurn(session, request, deadline - performance.now()));
      if (served) return served.result;
    } catch (error) {
      if (isQueued) await leaveQueue(engine, waiter);
      throw error;
    }
    tried = await untilTurn(engine.host.files, waiter.id, tried, deadline, { waitMs, onPlace: tell, signal });
  }
}
