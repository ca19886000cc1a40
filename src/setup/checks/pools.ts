import { loadProfiles } from "../../config/load";
import type { View } from "../../engine/session";
import { unique } from "../../model/collections";
import { quote } from "../../model/text";
import { planApply } from "../../planner/apply";
import type { DeviceStep } from "../../planner/steps";
import { hostProblems } from "../../planner/unknown-types";
import { leewayOf } from "../../planner/vms/definitions";
import { type Check, orElse, warning } from "./check";

/** What apply would do to the devices, if no driver refused. */
export async function pendingSteps({ host, snapshot, store, configProblems }: View): Promise<readonly DeviceStep[]> {
  if (!store) return [];
  const declared = await loadProfiles(host);
  const unknown = hostProblems(declared.profiles, snapshot);
  return planApply({
    snapshot,
    profiles: declared.profiles.filter((profile) => !unknown.has(profile)),
    frozen: configProblems.length + declared.problems.length + unknown.size > 0,
    prune: false,
    refused: new Map(),
    skipped: new Set(),
    leewayOf: (device) => leewayOf(device, snapshot),
  }).steps;
}

export const pools: Check = async (view) => {
  if (!view.store) return [];
  // The check of the devices reports those that are only out of the kernel.
  const changing = (await pendingSteps(view)).filter(({ action }) => action !== "restore");
  const names = unique(changing.flatMap((step) => ("spec" in step ? step.spec : step.device).profile ?? []));
  return orElse(
    names.map((name) => warning(`The devices of ${quote(name)} differ from that profile.`, "vgpuctl apply")),
    "There is nothing for apply to change.",
  );
};
