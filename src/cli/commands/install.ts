import { reading } from "../../engine/observe/reading";
import type { Host } from "../../host/host";
import { messageOf, rethrowIfBug } from "../../model/errors";
import { printable } from "../../model/text";
import { CHANGE_FLAGS, command } from "../command";
import { manualsOf } from "../manual";
import { withEngine } from "../steps";

export const install = command({
  name: "install",
  summary: "Put the service, udev rules, hooks, completions and man page in place, and start the daemon",
  details:
    "The .deb and the .rpm run it themselves. With npm, run it again after upgrading vgpuctl or Node. " +
    "It touches no VM, and nobody else's hooks.",
  flags: { ...CHANGE_FLAGS, "no-start": { describe: "Neither enable nor restart the daemon" } },
  examples: [["install", "Once on each host"]],
  async run(args, context) {
    const { host, terminal, commands } = context;
    const setup = await import("../../setup/install");
    const { written, removed, denied } = await withEngine(context, args["dry-run"], (engine) =>
      setup.install(engine, manualsOf(commands), !args["no-start"]),
    );
    const lines = [...written.map((file) => `+ ${file}`), ...removed.map((file) => `- ${file}`)].map(printable);
    if (args.json) terminal.json({ dryRun: args["dry-run"], written, removed, denied });
    else terminal.print(...(lines.length > 0 ? lines : ["All files are in place."]));
    const { ALLOW_HOOK, HOOK_DENIED, hasVirtqemud } = await import("../../setup/selinux");
    for (const file of hasVirtqemud(host.files) ? denied : [])
      terminal.say(
        `${HOOK_DENIED}, so ${printable(file)} is left out, and VMs get no devices on demand.`,
        `To have it: ${ALLOW_HOOK}`,
      );
    for (const { folder, removal } of (await import("../../setup/packaged")).npmCopies(host.files))
      terminal.say(`The vgpuctl from npm, in ${folder}, is no longer used. Remove it with: ${removal}`);
    if (args["dry-run"] || args["no-start"]) return;
    terminal.say(
      setup.hasSystemd(host)
        ? "The daemon is running. Put profiles in /etc/vgpuctl/profiles."
        : "No service was started. Run: vgpuctl daemon",
    );
  },
});

/** Starts VMs' exported devices, and names the VMs that have none. The files have gone by now, so nothing here fails. */
async function leaveVms(host: Host, dryRun: boolean): Promise<{ vms: string[]; notes: string[] }> {
  const { vmsThatNeedUs } = await import("../../importers/export-mdevctl");
  const { startExported } = await import("../../importers/start-exported");
  const unknown = (error: unknown): string =>
    `Which VMs will not start without vgpuctl cannot be told in full: ${printable(messageOf(error))}`;
  try {
    return await reading(host, async (view) => ({
      vms: vmsThatNeedUs(view),
      notes: view.damage ? [unknown(view.damage)] : await startExported(view, dryRun),
    }));
  } catch (error) {
    rethrowIfBug(error);
    return { vms: [], notes: [unknown(error)] };
  }
}

export const uninstall = command({
  name: "uninstall",
  summary: "Stop the daemon, and take away what install put in place",
  details:
    "Devices, running VMs, profiles and records stay. It has mdevctl start the exported devices of stopped VMs, and names the VMs that will not start.",
  flags: CHANGE_FLAGS,
  examples: [["uninstall", "Before npm uninstall. The .deb and the .rpm run it themselves"]],
  async run(args, context) {
    const { host, terminal, commands } = context;
    const setup = await import("../../setup/install");
    const dryRun = args["dry-run"];
    const removed = await withEngine(context, dryRun, (engine) => setup.uninstall(engine, manualsOf(commands)));
    const { vms, notes } = await leaveVms(host, dryRun);
    if (args.json) terminal.json({ dryRun, removed, vms });
    else
      terminal.print(
        ...(removed.length > 0 ? removed.map((file) => `- ${printable(file)}`) : ["Nothing is installed."]),
      );
    terminal.say(...notes);
    if (vms.length === 0) return;
    terminal.say(
      "Without vgpuctl, these VMs will not start, at the latest after a reboot:",
      ...vms.map((name) => `  ${printable(name)}`),
      "To have mdevctl make their devices: vgpuctl export mdevctl",
    );
  },
});
