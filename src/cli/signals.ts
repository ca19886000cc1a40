import type { Terminal } from "./terminal";

const STOPPING = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

type Work<Result> = (signal: AbortSignal) => Promise<Result>;

/** The first of each signal asks the work to stop, and a second ends the process. */
export async function interruptible<Result>(
  work: Work<Result>,
  signals: readonly NodeJS.Signals[] = STOPPING,
): Promise<Result> {
  const interrupt = new AbortController();
  const onSignal = (): void => interrupt.abort();
  for (const name of signals) process.once(name, onSignal);
  try {
    return await work(interrupt.signal);
  } finally {
    for (const name of signals) process.off(name, onSignal);
  }
}

/** A signal must not leave a VM shut down, so however many come, they only ask the work to stop. */
export async function shielded<Result>(
  terminal: Terminal,
  work: Work<Result>,
  reply = "Stopping after this move, so that no VM is left off.",
): Promise<Result> {
  const onSignal = (): void => terminal.say(reply);
  for (const name of STOPPING) process.on(name, onSignal);
  try {
    return await interruptible(work);
  } finally {
    for (const name of STOPPING) process.off(name, onSignal);
  }
}
