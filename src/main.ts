import fs from "node:fs";
import { runCli } from "./cli";
import type { Command, Demo, World } from "./cli/command";
import { type Stream, Terminal } from "./cli/terminal";
import { Files } from "./host/files";
import { type Host, PATHS } from "./host/host";
import { realHost } from "./host/real";
import { useOwnUmask } from "./host/umask";
import { errorCode, Failure } from "./model/errors";
import { printable } from "./model/text";

// The composition root: the only module that knows both the real host and the simulator.

async function hostAt(root: string): Promise<Host> {
  // An empty variable in a script must not turn a trial into a change of the real host.
  if (root === "" || !fs.statSync(root, { throwIfNoEntry: false })?.isDirectory()) {
    throw new Failure(
      "usage",
      `The root "${printable(root)}" is not a folder. To make a simulated host: vgpuctl demo DIR`,
    );
  }
  const files = new Files(fs.realpathSync(root));
  const simulated = files.root !== "/" && files.exists(PATHS.demoMarker);
  return simulated ? (await import("./simulator")).simulatedHost(files) : realHost(files);
}

export function worldOf(stdout: Stream, stderr: Stream, env: NodeJS.ProcessEnv): World {
  return {
    env,
    terminal: new Terminal(stdout, stderr, env),
    hostAt: (root) => hostAt(root ?? (env.VGPUCTL_ROOT || "/")),
    demo: async (): Promise<Demo> => (await import("./simulator")).demo,
  };
}

/** Opened at first use: a hook that succeeds says nothing, and a stream takes as long to set up as the database. */
function standard(name: "stdout" | "stderr"): Stream {
  let stream: NodeJS.WriteStream | undefined;
  // A reader that leaves early, as head does, must not cut a change short.
  const open = (): NodeJS.WriteStream =>
    (stream ??= process[name].on("error", (error) => errorCode(error) === "EPIPE" || (process.exitCode = 1)));
  return {
    write: (text) => open().write(text),
    get isTTY(): boolean {
      return open().isTTY;
    },
    get columns(): number {
      return open().columns;
    },
    get rows(): number {
      return open().rows;
    },
  };
}

export async function main(commands: readonly Command[]): Promise<void> {
  useOwnUmask();
  const status = await runCli(
    commands,
    process.argv.slice(2),
    worldOf(standard("stdout"), standard("stderr"), process.env),
  );
  process.exitCode ||= status;
}
