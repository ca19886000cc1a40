import fs from "node:fs";
import { Engine } from "../../engine/engine";
import { reading } from "../../engine/observe/reading";
import { type Host, PATHS } from "../../host/host";
import { deliver } from "../../host/operator-hooks";
import { Failure } from "../../model/errors";
import { eventOf, type HostEvent } from "../../model/event";
import { describeOwner } from "../../model/owner";
import { printable } from "../../model/text";
import { parseUuid } from "../../model/uuid";
import { answerHook } from "../../operations/hooks";
import { PLATFORMS } from "../../platforms";
import { nounOf } from "../../platforms/owner-names";
import type { Hook } from "../../platforms/platform";
import { command, type Command } from "../command";

/** A rootless engine calls its hooks as the root of a user namespace, to whom our files belong to someone else. */
const isRootless = ({ files, privileged }: Host): boolean =>
  !privileged || (files.root === "/" && (files.stat(PATHS.runFolder)?.uid ?? 0) !== 0);

const commandFor = (hook: Hook): Command =>
  command({
    name: `hook ${hook.name}`,
    summary: hook.summary,
    positionals: hook.positionals,
    examples: [[`hook ${hook.name} ${hook.example[0]}`, hook.example[1]]],
    async run(args, { host, terminal }) {
      const words = Object.keys(hook.positionals).flatMap<string>((name) => args[name] ?? []);
      const call = hook.translate(host.files, words);
      if (call && hook.mayBeRootless && isRootless(host))
        return (await import("../through-daemon")).hookThroughDaemon(host.files, call);
      const reply = call && (await answerHook(Engine.real(host), call, (line) => terminal.say(line)));
      if (reply) terminal.print(reply);
    },
  });

const mdevctl = command({
  name: "hook mdevctl",
  summary: "For mdevctl: exit 4 if a VM holds a device",
  positionals: { uuid: { arity: "one", describe: "The device that is to be stopped" } },
  examples: [["hook mdevctl 4f2a61de-7c3b-4e0a-9d55-0c1f6a2b8e47", "As the callout calls it"]],
  run: ({ uuid }, { host }) =>
    reading(host, ({ snapshot }) => {
      const [holder] = snapshot.devices.find((device) => device.uuid === parseUuid(uuid) && device.held)?.owners ?? [];
      if (holder)
        throw new Failure(
          "inUse",
          `vgpuctl: ${parseUuid(uuid)} is in use by ${printable(describeOwner(holder))}. Stop that ${nounOf(holder)} first.`,
        );
    }),
});

const jobs = command({
  name: "hook jobs",
  summary: "For vgpuctl itself: finish the work that hooks and killed commands have left, unless the daemon does",
  examples: [["hook jobs", "As a hook leaves it behind"]],
  run: async (_args, { host }) => (await import("../../daemon/worker")).runWorker(Engine.real(host)),
});

const events = command({
  name: "hook events",
  summary: "For vgpuctl itself: give the events on standard input to the executables in hooks.d",
  examples: [["hook events", "As the libvirt hook leaves it behind"]],
  async run(_args, { host }) {
    let given: unknown;
    try {
      given = JSON.parse(fs.readFileSync(0, "utf8"));
    } catch {
      given = null;
    }
    if (!Array.isArray(given) || !given.every((event) => typeof (event as HostEvent | null)?.time === "number")) {
      throw new Failure("usage", "Standard input must be a JSON array of events.");
    }
    const complaints = await deliver(host, given as HostEvent[]);
    // Nobody sees this process's output. These events go to no hook, which might fail on them in turn.
    if (complaints.length === 0) return;
    await Engine.real({ ...host, announce: undefined }).withLock(({ store }) =>
      complaints.forEach((detail) => store.history.add(eventOf("failed", { detail }))),
    );
  },
});

export const HOOK_COMMANDS: readonly Command[] = [
  ...PLATFORMS.flatMap(({ hook }) => (hook ? commandFor(hook) : [])),
  mdevctl,
  jobs,
  events,
];
