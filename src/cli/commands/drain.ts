import { Failure, gravest } from "../../model/errors";
import { ALL_GPUS } from "../../model/gpu";
import { describeOwner, firstOwner } from "../../model/owner";
import { formatProblem } from "../../model/profile";
import { plural, printable } from "../../model/text";
import { reasonOf } from "../../operations/devices/apply";
import {
  drain as drainGpu,
  nameOfDrained,
  reasonOfDrain,
  undrain as undrainGpu,
  undrainHost,
  untilDrained,
} from "../../operations/moves/drain";
import { failuresOf, migrateOff, restartOff } from "../../operations/moves/drain-running";
import type { DrainResult } from "../../operations/moves/evacuate";
import type { Migrated } from "../../operations/moves/migrate";
import { formatUnmetRequest } from "../../planner/unmet-request";
import { CHANGE_FLAGS, command, type Context, type Outcome } from "../command";
import { describeMigration, migrateOptions, migrationView } from "../migration";
import { DEFAULT_SHUTDOWN_TIMEOUT, isAmong, moveView, printMoves } from "../moves";
import { typeLabel } from "../report";
import { shielded } from "../signals";
import { printChanges, withEngine } from "../steps";
import type { Terminal } from "../terminal";
import { commaList, duration } from "../values";

const GPU = { arity: "optional", describe: "Its PCI address, unless --all is given", completes: "gpu" } as const;

/** Null for the whole host. */
function chosenGpu(verb: string, gpu: string | undefined, all: boolean): string | null {
  if (all && gpu !== undefined) throw new Failure("usage", "Give a GPU or --all, and not both.");
  if (!all && gpu === undefined) throw new Failure("usage", `GPU is missing. See: vgpuctl ${verb} --help`);
  return gpu ?? null;
}

async function printRemaining(terminal: Terminal, { remaining }: DrainResult): Promise<void> {
  if (remaining.length === 0) return;
  await terminal.table(
    ["REMAINS", "PROFILE", "TYPE", "OWNER", "WHY"],
    remaining.map(({ device, why }) => [
      device.uuid,
      device.profile,
      typeLabel(device),
      device.owners.map(describeOwner).join(", ") || null,
      why,
    ]),
  );
}

export const drain = command({
  name: "drain",
  summary: "Stop placing devices on a GPU or the whole host, and move idle ones off it",
  details:
    "It lasts until undrain, across reboots too. Stopped VMs move, and free pool devices give way to them. " +
    "It lists the VMs that remain, and touches none of them without --to, --pause-vms or --restart-vms, " +
    "which are tried in that order. With --all, stopped VMs keep their places, their devices leave the kernel, " +
    "and nothing is set up or started, so that the driver can be changed.",
  positionals: { gpu: GPU, flag: { arity: "any", describe: "With --to: after --, flags for virsh migrate" } },
  flags: {
    all: { describe: "Every GPU, for maintenance of the host" },
    wait: { describe: "Return when the GPU is empty, moving each device as its VM stops" },
    to: { value: "URIS", describe: "Migrate each VM that runs on it to the first of these hosts that takes it" },
    "pause-vms": { describe: "Save the VMs that run on it, and resume them on other GPUs" },
    "restart-vms": { describe: "Shut down the VMs that run on it, never by force, and start them on other GPUs" },
    keep: { value: "VMS", describe: "Leave these VMs running on it, between commas", completes: "vm" },
    timeout: {
      value: "TIME",
      describe: `With --wait: give up after this long. With --restart-vms: how long a guest has to shut down (default ${DEFAULT_SHUTDOWN_TIMEOUT})`,
    },
    ...CHANGE_FLAGS,
  },
  examples: [
    ["drain 3b:00.0", "Before maintenance"],
    ["drain 3b:00.0 --to qemu+ssh://b/system --pause-vms", "Empty it without rebooting a guest"],
    ["drain 3b:00.0 --wait --timeout 2h", "In a script that goes on to replace the card"],
    ["drain --all --to qemu+ssh://b/system --wait", "Before an upgrade of the driver"],
  ],
  run(args, context) {
    const { terminal } = context;
    const dryRun = args["dry-run"];
    const restarts = args["restart-vms"];
    if (args.timeout !== undefined && !args.wait && !restarts)
      throw new Failure("usage", "--timeout needs --wait or --restart-vms.");
    const allowed = { restart: restarts, pause: args["pause-vms"], keep: commaList(args.keep) };
    // Without a GPU, the first of virsh's flags stands in its place.
    const words = [args.gpu ?? [], args.flag].flat();
    const named = words[0]?.startsWith("-") ? undefined : words.shift();
    const typed = chosenGpu("drain", named, args.all);
    if (args.all && (allowed.restart || allowed.pause))
      throw new Failure("usage", "With --all, no GPU is left to restart or resume a VM on. Use --to or --wait.");
    const stray = args.to === undefined ? words[0] : words.slice(0, 1).find((word) => !word.startsWith("-"));
    if (stray !== undefined)
      throw new Failure("usage", `Unknown argument: ${printable(stray)}. See: vgpuctl drain --help`);
    const migrating = args.to === undefined ? null : migrateOptions(context, args.to.split(","), words);
    const restarting = {
      timeoutMs: duration("timeout", args.timeout ?? DEFAULT_SHUTDOWN_TIMEOUT),
      say: (line: string) => dryRun || terminal.say(line),
    };
    const timeoutMs = args.timeout === undefined ? Infinity : duration("timeout", args.timeout);

    return withEngine(context, dryRun, async (engine, steps) => {
      const migrations: Migrated[] = [];
      let first = await drainGpu(engine, typed, allowed.keep);
      if (migrating) {
        const migrate = (signal: AbortSignal): Promise<DrainResult> =>
          migrateOff(engine, first, allowed.keep, { ...migrating, signal }, migrations);
        first = await shielded(terminal, migrate, "Cancelling the migration.");
      }
      const movesVms = allowed.restart || allowed.pause;
      if (movesVms && !first.failure)
        first = await shielded(terminal, (signal) => restartOff(engine, first, allowed, { ...restarting, signal }));
      // Nobody can predict when VMs will stop.
      const waits = args.wait && !dryRun && !first.failure && first.remaining.length > 0;
      if (!args.json) {
        terminal.print(...migrations.flatMap(({ vm, to }) => (to === null ? [] : describeMigration(vm, to, dryRun))));
        await printMoves(terminal, first.moves);
        await printRemaining(terminal, first);
      }
      if (waits)
        terminal.say(
          `Waiting for ${plural(first.remaining.length, "device")} to leave ${args.all ? "the host" : first.gpu}.`,
        );
      const last = waits ? await untilDrained(engine, first, timeoutMs) : first;
      const { gpu, moves, remaining } = last;

      if (args.json) {
        const left = remaining.map(({ device: { uuid, profile, typeName, owners }, why }) => {
          return { uuid, profile, typeName, owner: firstOwner(owners), why };
        });
        terminal.json({
          dryRun,
          gpu,
          moves: moves.map((move) => moveView(move, !dryRun)),
          migrations: migrations.map(migrationView),
          remaining: left,
          changes: steps.take(),
        });
      } else {
        steps.take((change) => ["drain", "migrate"].includes(change.action) || isAmong(change, moves));
        await printMoves(terminal, moves.slice(first.moves.length));
        const rest = remaining.length === 0 ? "and empty" : `with ${plural(remaining.length, "device")} still on it`;
        terminal.print(`${nameOfDrained(gpu)} ${dryRun ? "would be" : "is"} drained, ${rest}.`);
      }
      const unmigrated = failuresOf(migrations, last);
      terminal.say(
        ...unmigrated.map(({ message }) => message),
        ...last.problems.map(formatProblem),
        ...last.driverErrors,
        ...(last.failure ? [last.failure.message] : []),
      );
      return reasonOfDrain(last, waits || movesVms || migrating !== null, unmigrated);
    });
  },
});

function undrainAll(context: Context, dryRun: boolean, json: boolean): Promise<Outcome> {
  const { terminal } = context;
  return withEngine(context, dryRun, async (engine, steps) => {
    const { opened, report } = await undrainHost(engine);
    const changed = opened.length > 0;
    if (json) terminal.json({ dryRun, gpu: ALL_GPUS, changed, changes: steps.take(), ...report });
    else {
      steps.take(({ action, gpu }) => action === "undrain" && gpu === ALL_GPUS);
      printChanges(terminal, steps.take());
      terminal.print(describeUndrain(ALL_GPUS, changed, dryRun));
    }
    terminal.say(...report.problems.map(formatProblem), ...report.notes, ...report.shortfalls.map(formatUnmetRequest));
    return reasonOf(report);
  });
}

const describeUndrain = (gpu: string, changed: boolean, dryRun: boolean): string =>
  `${nameOfDrained(gpu)} ${!changed ? "was not drained" : `${dryRun ? "would take" : "takes"} devices again`}.`;

export const undrain = command({
  name: "undrain",
  summary: "Let a drained GPU or host take devices again",
  details:
    "No device is moved back. Stopped VMs that name a PCI address spread out again, so that each can start. " +
    "With --all it also applies, which sets the GPUs up and brings their devices back, and it exits as apply does.",
  positionals: { gpu: GPU },
  flags: { all: { describe: "Every GPU, also those that were drained one by one" }, ...CHANGE_FLAGS },
  examples: [
    ["undrain 3b:00.0", "After maintenance"],
    ["undrain --all", "After an upgrade of the driver"],
  ],
  run(args, context) {
    const { "dry-run": dryRun, json } = args;
    const typed = chosenGpu("undrain", args.gpu, args.all);
    if (typed === null) return undrainAll(context, dryRun, json);
    return withEngine(context, dryRun, async (engine, steps) => {
      const { gpu, changed, unmet } = await undrainGpu(engine, typed);
      steps.take(({ action }) => action === "undrain");
      context.terminal.say(...unmet.map(formatUnmetRequest));
      if (json) context.terminal.json({ dryRun, gpu, changed });
      else context.terminal.print(describeUndrain(gpu, changed, dryRun));
      return gravest(unmet.map(({ reason }) => reason));
    });
  },
});
