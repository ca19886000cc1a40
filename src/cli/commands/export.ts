import { reading } from "../../engine/observe/reading";
import { describeOwner } from "../../model/owner";
import { printable } from "../../model/text";
import { CHANGE_FLAGS, command } from "../command";
import { withEngine } from "../steps";

export const exportMdevctl = command({
  name: "export mdevctl",
  summary: "Write mdevctl definitions of the devices, so that VMs start without vgpuctl",
  details:
    "Each starts at boot, under its UUID, and a stopped VM's also as soon as vgpuctl is uninstalled. A device that mdevctl cannot make is named, and left out.",
  flags: CHANGE_FLAGS,
  examples: [["export mdevctl", "Before uninstall"]],
  run: ({ json, "dry-run": dryRun }, context) =>
    withEngine(context, dryRun, async (engine) => {
      const { terminal } = context;
      const { exported, skipped, notes } = await (await import("../../importers/export-mdevctl")).exportMdevctl(engine);
      if (json) terminal.json({ dryRun, exported, skipped });
      else terminal.print(...exported.map(({ file }) => `+ ${printable(file)}`));
      if (exported.length + skipped.length === 0) terminal.say("There is nothing to export.");
      const lines = skipped.map(
        ({ uuid, owner, why }) => `Skipped ${uuid}${owner ? ` of ${printable(describeOwner(owner))}` : ""}: ${why}.`,
      );
      terminal.say(...lines, ...notes);
      // While a hook is there, it makes each device as its VM starts.
      const { HOOK_FILES } = await import("../../setup/pieces");
      if (HOOK_FILES.some((file) => context.host.files.exists(file))) return;
      const { startExported } = await import("../../importers/start-exported");
      terminal.say(...(await reading(context.host, (view) => startExported(view, dryRun))));
    }),
});
