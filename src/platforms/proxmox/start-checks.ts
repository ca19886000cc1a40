import type { Files } from "../../host/files";
import { Failure } from "../../model/errors";
import { localIdOf } from "../../model/owner";
import { quote } from "../../model/text";
import type { VmRef } from "../../model/vm";
import { PVE, type Settings } from "./config";
import { loadVmConfig, requireQuorum, requireUnlocked } from "./config-files";
import { loadMappings } from "./mappings";
import { noteOf } from "./names";
import { whyStale } from "./our-mappings";
import { sectionsOf } from "./properties";

export function requireFreshMappings(files: Files, { hostpci }: Settings): void {
  const mappings = loadMappings(files);
  for (const { mapping, type } of hostpci.flatMap((entry) => noteOf(entry) ?? [])) {
    const why = whyStale(files, mappings.get(mapping) ?? [], type);
    if (why !== null)
      throw new Failure("failed", `The mapping ${quote(mapping)} is stale: ${why}.\nTo write it anew: vgpuctl apply`);
  }
}

/** HA takes a shutdown as a request to stop: it forces off a guest that is slow, and then keeps it off. */
function isUnderHa(files: Files, vmid: string): boolean {
  const sections = sectionsOf(files.text(`${PVE}/ha/resources.cfg`));
  return sections.some((each) => /^vm:\s*(\d+)/.exec(each)?.[1] === vmid && !/^\s+state\s+ignored/m.test(each));
}

export function checkRestart(files: Files, vm: VmRef): void {
  const vmid = localIdOf(vm);
  if (isUnderHa(files, vmid))
    throw new Failure("inUse", `HA manages it, and would force it off. To move it: ha-manager migrate vm:${vmid} NODE`);
  const { next } = loadVmConfig(files, vmid);
  requireQuorum(files);
  requireUnlocked(vm, next.lock);
  requireFreshMappings(files, next);
}
