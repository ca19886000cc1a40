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

/** Runs a story once for each boundary of the command that it crashes. Returns how many there were. */
export async function atEveryBoundary(story: (crash: (host: SimRig) => void) => Promise<void>) {
  for (let boundary = 1; ; boundary++) {
    let state = { crashed: false };
    await story((host) => void (state = crashAt(host, boundary)));
    if (!state.crashed) return boundary - 1;
  }
}
