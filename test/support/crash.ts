import path from "node:path";
import { expect } from "vitest";
import type { Host } from "../../src/host/host";
import type { SimRig } from "./sim";

/**
 * Ends the next command dead at a step boundary: odd ones are just before a write to the kernel, even ones just after.
 * No error of the kernel's looks like this one, so nothing on the way out tidies up, as after a kill.
 */
export function crashAt(host: SimRig, boundary: number) {
  const state = { crashed: false };
  let passed = 0;
  const cross = () => {
    state.crashed ||= ++passed === boundary;
    if (state.crashed) throw new Error("killed");
  };
  const mortal = (real: Host): Host => ({
    ...real,
    openKernel() {
      const kernel = real.openKernel();
      const write = async (file, text, guards) => {
        cross();
        await kernel.write(file, text, guards).finally(cross);
      };
      return { ...kernel, write };
    },
  });
  host.alter = (real) => {
    host.alter = (same) => same;
    return mortal(real);
  };
  return state;
}

const node = ["--require", path.resolve("test/support/kill-at.cjs")];

/** Gives the exit status, or null if the command was killed. */
type Killed = (host: SimRig, args: string[], input?: string) => Promise<number | null>;

/** Runs a story for each boundary of a command, which gets a real SIGKILL there. Returns how many there were. */
export async function killedEverywhere(story: (killed: Killed) => Promise<void>) {
  for (let boundary = 1; ; boundary++) {
    let status: number | null = null;
    await story(async (host, args, input) => {
      ({ status } = await host.spawn(args, { node, input, env: { KILL_AT: String(boundary) } }).done);
      return status;
    });
    if (status !== null) return (expect(status).toBe(0), boundary - 1);
  }
}
