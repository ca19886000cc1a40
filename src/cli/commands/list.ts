import { findGpu, gpuAddress } from "../../manager/lookup";
import { reading } from "../../manager/session";
import { deviceViews } from "../../manager/views";
import { describeOwner } from "../../model/owner";
import { sameName } from "../../model/text";
import { NO_GPUS } from "../../planning/refusal";
import { command, JSON_FLAG } from "../command";
import { caveats, typeLabel } from "../report";

export const list = command({
  name: "list",
  summary: "List the devices, and which VM has each",
  flags: {
    profile: { value: "NAME", describe: "Only this profile's", completes: "profile" },
    gpu: { value: "ADDRESS", describe: "Only those on this GPU", completes: "gpu" },
    owner: { value: "NAME", describe: "Only this VM's or label's", completes: "vm" },
    ...JSON_FLAG,
  },
  examples: [
    ["list", "Every device, whoever made it"],
    ["list --owner desk-07 --json", "One VM's devices, for a program"],
  ],
  run: ({ profile, gpu, owner, json }, { host, terminal }) =>
    reading(
      host,
      async (view) => {
        const { snapshot } = view;
        // Records can name a GPU that is no longer there.
        const recorded = gpu !== undefined && snapshot.devices.some((device) => device.gpu === gpuAddress(gpu));
        const address = gpu === undefined ? null : recorded ? gpuAddress(gpu) : findGpu(snapshot, gpu).address;
        const chosen = snapshot.devices.filter(
          (device) =>
            (profile === undefined || sameName(device.profile ?? "", profile)) &&
            (address === null || device.gpu === address) &&
            (owner === undefined || device.owners.some(({ name }) => sameName(name, owner))),
        );
        const devices = deviceViews(view, chosen);
        if (json) terminal.json(devices);
        else if (devices.length > 0) {
          await terminal.table(
            ["UUID", "PROFILE", "TYPE", "GPU", "LIFETIME", "STATE", "OWNER"],
            devices.map((device) => [
              ...[device.uuid, device.profile, typeLabel(device), device.gpu, device.lifetime, device.state],
              device.owners.map(describeOwner).join(", ") || null,
            ]),
          );
        } else if (snapshot.gpus.length > 0)
          terminal.say(snapshot.devices.length > 0 ? "No device matches." : "No devices yet.");
        if (snapshot.gpus.length === 0) terminal.say(NO_GPUS);
        return caveats(terminal, view);
      },
      { noteOwners: true },
    ),
});
