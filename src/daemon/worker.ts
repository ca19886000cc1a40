import { setTimeout as sleep } from "node:timers/promises";
import type { Engine } from "../engine/engine";
import { backoffMs, waitsForProcess } from "../engine/jobs/jobs";
import type { JobsLeft } from "../engine/jobs/run";
import { reading } from "../engine/observe/reading";
import type { Files } from "../host/files";
import { PATHS } from "../host/host";
import { lock } from "../host/lock";
import { Failure } from "../model/errors";
import { addFollowUps, runJobs } from "../operations/jobs";

const WORKER_LOCK = `${PATHS.runFolder}/worker.lock`;
const POLL_MS = 250;
/** With backoff, about an hour. */
const MAX_ERRORS = 20;

/** Null if another process has it. */
function lockIfFree(files: Files, file: string): Promise<(() => void) | null> {
  const taken = new Failure("inUse", `${file} is locked.`);
  return lock(files, file, { timeoutS: 0, taken }).catch((error: unknown) => {
    if (error !== taken) throw error;
    return null;
  });
}

const lastWake = (files: Files): number | undefined => files.stat(PATHS.wake)?.mtimeMs;

/** Runs jobs until none is left. Returns the last wake-up that it has answered. */
async function work(engine: Engine): Promise<number | undefined> {
  const { host, backend } = engine;
  const { files } = host;
  let answered: number | undefined;
  for (let errors = 0; files.exists(PATHS.state);) {
    let left: Pick<JobsLeft, "jobs" | "held" | "dueMs">;
    const woken = lastWake(files);
    try {
      if (woken !== answered) await reading(host, ({ snapshot }) => addFollowUps(engine, snapshot));
      answered = woken;
      left = await runJobs(engine);
      if (left.jobs.length === 0) return answered;
      errors = 0;
    } catch (error) {
      // A job keeps its own error, so this one is the database's, which `doctor` reports.
      if (++errors === MAX_ERRORS) throw error;
      left = { jobs: [], held: [], dueMs: backoffMs(errors) };
    }
    const dueAt = performance.now() + left.dueMs;
    const isQuiet = (): boolean =>
      lastWake(files) === woken && left.held.every((job) => waitsForProcess(job, backend.now()));
    while (isQuiet() && performance.now() < dueAt) await sleep(Math.min(POLL_MS, dueAt - performance.now()));
  }
  return lastWake(files);
}

/** Has the jobs run: by the daemon, by the worker that is at it already, or else by this process. */
export async function runWorker(engine: Engine): Promise<void> {
  const { files } = engine.host;
  if (!files.exists(PATHS.state)) return;
  files.makeFolder(PATHS.runFolder, 0o700);
  files.save(PATHS.wake, "");
  const noDaemon = await lockIfFree(files, PATHS.daemonLock);
  if (!noDaemon) return;
  noDaemon();
  // A wake-up that comes just before the lock is freed has found it taken, so it is looked for afterwards.
  for (let answered: number | undefined; answered !== lastWake(files) && files.exists(PATHS.state);) {
    const unlock = await lockIfFree(files, WORKER_LOCK);
    if (!unlock) return;
    answered = await work(engine).finally(unlock);
  }
}
