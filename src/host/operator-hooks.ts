import { type Host, PATHS } from "./host";
import { inBackground } from "./package";
import { complaint, runProgram } from "./programs";
import { Failure } from "../model/errors";
import type { HostEvent } from "../model/event";
import { printable } from "../model/text";

const HOOK_TIMEOUT_MS = 10_000;

/** The files in hooks.d, without editors' and package managers' leftovers. Those that are executable are run. */
export function hookFiles({ files }: Host): { file: string; isExecutable: boolean }[] {
  return files
    .list(PATHS.hooks)
    .filter((name) => !/^[.#]|(~|\.(bak|orig|disabled|rpm\w+|dpkg-\w+))$/.test(name))
    .map((name) => `${PATHS.hooks}/${name}`)
    .flatMap((file) => {
      const stats = files.stat(file);
      // A link that leads nowhere was meant to be run.
      return !stats || stats.isFile() ? { file, isExecutable: ((stats?.mode ?? 0) & 0o111) !== 0 } : [];
    });
}

const operatorHooks = (host: Host): string[] =>
  hookFiles(host).flatMap(({ file, isExecutable }) => (isExecutable ? host.files.path(file) : []));

/** Gives each event to each hook, in order, and returns what went wrong. A hook that hangs misses the rest. */
export async function deliver(
  host: Host,
  events: readonly HostEvent[],
  timeoutMs = HOOK_TIMEOUT_MS,
): Promise<string[]> {
  const hooks = new Set(operatorHooks(host));
  const complaints = new Set<string>();
  const env: Record<string, string> = host.files.root === "/" ? {} : { VGPUCTL_ROOT: host.files.root };
  for (const event of events) {
    const input = `${JSON.stringify({ ...event, time: new Date(event.time).toISOString() })}\n`;
    for (const hook of hooks) {
      try {
        const result = await runProgram(hook, [event.event], { input, timeoutMs, env });
        if (result.status !== 0) complaints.add(`The hook ${printable(hook)} failed: ${complaint(result)}`);
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        hooks.delete(hook);
        complaints.add(`The hook ${error.message}`);
      }
    }
  }
  return [...complaints];
}

/** A host whose events reach the operator's hooks. Without `say`, the caller never waits for them. */
export function withOperatorHooks(host: Host, say: ((line: string) => void) | null): Host {
  return {
    ...host,
    async announce(events, wait) {
      if (events.length === 0 || operatorHooks(host).length === 0) return;
      if (say && wait) (await deliver(host, events)).forEach((line) => say(line));
      else inBackground(host.files.root, ["hook", "events"], JSON.stringify(events));
    },
  };
}
