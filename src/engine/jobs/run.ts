import type { Moment } from "../../model/device";
import { messageOf } from "../../model/errors";
import { describeFailedJob, type Job, type JobKind } from "../../model/job";
import type { Engine } from "../engine";
import { endJob, failJob, isDue, waitsForProcess } from "./jobs";

/** Each returns whether its job is done, and otherwise is asked again later. It throws if the job has failed. */
export type JobHandlers = { readonly [Kind in JobKind]: (engine: Engine, job: Job<Kind>) => Promise<boolean> };

export interface RunOptions {
  /** The others are left alone. */
  readonly kind?: JobKind;
  /** Failed jobs are tried at once, since the operator may have put things right. */
  readonly retry?: boolean;
  /** Stops it between two jobs. */
  readonly signal?: AbortSignal;
}

export interface JobsLeft {
  readonly jobs: readonly Job[];
  readonly troubles: readonly string[];
  /** Those that wait for a process to end. */
  readonly held: readonly Job[];
  /** When the next of the others is worth a try. */
  readonly dueMs: number;
}

/** A job may have to wait for a hypervisor that takes minutes to start a VM. */
const LOCK_PATIENCE_S = 900;

/** A job that is not ready is asked ever more seldom: most wait for a second, and a migration can take hours. */
function msUntilNextTry(job: Job, now: Moment): number {
  const lateMs = job.bootId === now.bootId ? now.uptimeMs - job.dueMs : Infinity;
  return lateMs < 0 ? 20 - lateMs : Math.min(10_000, Math.max(250, lateMs / 4));
}

/** Runs the jobs that are due, one process at a time. Hold no host lock: they call hypervisors. */
export async function runDueJobs(engine: Engine, handlers: JobHandlers, options: RunOptions = {}): Promise<JobsLeft> {
  const { backend } = engine;
  const { kind, retry = false, signal } = options;
  const listed = (): Promise<Job[]> =>
    engine.withStore(({ jobs }) => jobs.all().filter((job) => (kind ?? job.kind) === job.kind));
  const isWanted = (job: Job): boolean => isDue(retry && job.failures > 0 ? { ...job, dueMs: 0 } : job, backend.now());
  const unrecorded: string[] = [];

  async function run({ owner, kind: its }: Job): Promise<void> {
    // An earlier job's work may have ended it.
    const job = await engine.withStore(({ jobs }) => jobs.find(owner, its));
    if (!job || !isWanted(job)) return;
    try {
      if (await handlers[job.kind](engine, job as never)) await engine.withStore((store) => endJob(store, job));
    } catch (error) {
      await engine
        .withStore((store) => failJob(store, backend.now(), job, messageOf(error)))
        .catch(() => unrecorded.push(describeFailedJob({ ...job, error: messageOf(error) })));
    }
  }

  let jobs = await listed();
  // A start that another process is in the middle of is waited for, so that the caller finds the VM running.
  if (jobs.some((job) => job.kind === "start" || isWanted(job))) {
    await engine.exclusively("jobs", { timeoutS: LOCK_PATIENCE_S }, async () => {
      for (const job of jobs) if (!signal?.aborted) await run(job);
    });
    jobs = await listed();
  }
  const now = backend.now();
  const held = jobs.filter((job) => waitsForProcess(job, now));
  return {
    jobs,
    held,
    troubles: [...jobs.filter(({ failures }) => failures > 0).map(describeFailedJob), ...unrecorded],
    dueMs: Math.min(...jobs.map((job) => (held.includes(job) ? Infinity : msUntilNextTry(job, now)))),
  };
}
