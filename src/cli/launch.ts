import path from "node:path";
import { startInForeground } from "../host/foreground";
import { withCallersUmask } from "../host/umask";
import { messageOf } from "../model/errors";
import type { Handout, RunRequest } from "../operations/devices/run";
import { filledIn, placeholdersIn } from "../operations/devices/run-placeholders";
import { identify } from "../platforms/processes/command-line";

/** The steps of `run` that need root: this process takes them, or the daemon does. */
export interface RunSteps {
  prepare(): Promise<Handout>;
  start(pid: number, hold: boolean): Promise<void>;
  /** Returns lines to say. */
  finish(since: number): Promise<readonly string[]>;
}

export function runRequestOf(profile: string, count: number, argv: readonly string[]): RunRequest {
  const { kind, name } = identify(argv);
  const shown = (name ?? path.basename(argv[0] ?? "")).slice(0, 256).toWellFormed();
  return { profile, count, kind, name: shown, placeholders: placeholdersIn(argv, count) };
}

function environmentOf({ values, limits }: Handout): NodeJS.ProcessEnv {
  const named = Object.entries(values)
    .filter(([, all]) => all.length > 0)
    .map(([key, all]): [string, string] => [`VGPUCTL_${key.toUpperCase()}`, all.join(" ")]);
  const preloaded = [limits?.LD_PRELOAD, process.env.LD_PRELOAD].filter(Boolean).join(":");
  return { ...process.env, ...Object.fromEntries(named), ...limits, ...(preloaded && { LD_PRELOAD: preloaded }) };
}

/** Runs a command on its devices, frees them afterwards, and returns its exit status as a shell would. */
export async function launch(
  steps: RunSteps,
  argv: readonly string[],
  say: (...lines: string[]) => void,
): Promise<number> {
  const handout = await steps.prepare();
  const since = Date.now();
  const hold = handout.limits !== null;
  const command = withCallersUmask(() =>
    startInForeground(filledIn(argv, handout.values), { env: environmentOf(handout), gated: hold, say }),
  );
  try {
    // A limit holds, or the work does not start. Any other trouble with the records leaves the command running.
    if (command.pid !== undefined)
      await steps.start(command.pid, hold).catch((error: unknown) => {
        if (!hold) return say(messageOf(error));
        command.open(false);
        throw error;
      });
    command.open(true);
    return await command.ended;
  } finally {
    await command.ended;
    say(...(await steps.finish(since).catch((error: unknown) => [messageOf(error)])));
    command.release();
  }
}
