import { plural, printable } from "../../model/text";
import { CHANGE_FLAGS, command, JSON_FLAG } from "../command";
import { printChanges, withEngine } from "../steps";

export const backup = command({
  name: "backup",
  summary: "Write the records, history, profiles and config.yaml to one file",
  details:
    "It is safe beside the daemon, and works when the database's disk is full or read-only. It replaces an earlier backup of that name, and no other file.",
  positionals: { file: { arity: "one", describe: "Where to write it", completes: "file" } },
  flags: JSON_FLAG,
  examples: [["backup /srv/backup/vgpuctl.db", "Before an upgrade, or from a timer"]],
  async run({ file, json }, { host, terminal }) {
    const result = await (await import("../../operations/records/backup")).backup(host, file);
    const contents = `${plural(result.devices, "record")} and ${plural(result.files.length, "file")}`;
    if (json) terminal.json(result);
    else terminal.print(`Wrote ${contents} to ${printable(result.file)}.`);
  },
});

export const restore = command({
  name: "restore",
  summary: "Bring back the records, history, profiles and config.yaml of a backup",
  details:
    "What has happened since the backup stands: newer profiles stay, newer devices stay and count in their pools, and a destroyed one stays away unless a VM names it. Files that it replaces are kept under /var/lib/vgpuctl.",
  positionals: { file: { arity: "one", describe: "A file that backup wrote", completes: "file" } },
  flags: CHANGE_FLAGS,
  examples: [["restore /srv/backup/vgpuctl.db", "On a host that has been set up anew; then: vgpuctl apply"]],
  run: ({ file, json, "dry-run": dryRun }, context) =>
    withEngine(context, dryRun, async (engine, steps) => {
      const { terminal } = context;
      const { written, removed, left, ...result } = await (
        await import("../../operations/records/restore")
      ).restore(engine, file);
      const setAside = dryRun ? null : result.setAside;
      const changes = steps.take();
      if (json) return terminal.json({ dryRun, changes, written, removed, setAside, left });
      printChanges(terminal, changes);
      terminal.print(
        ...removed.map((name) => `- ${printable(name)}`),
        ...written.map((name) => `+ ${printable(name)}`),
      );
      terminal.say(...left.map(({ subject, why }) => `Not restored: ${subject}, because ${why}.`));
      if (changes.length + written.length + removed.length === 0) terminal.print("No changes.");
      else if (!dryRun) terminal.say("The daemon, or vgpuctl apply, now makes the devices that are missing.");
      if (setAside !== null) terminal.say(`The files that were there are now in ${printable(setAside)}.`);
    }),
});
