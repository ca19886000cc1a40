import { Engine } from "../engine/engine";
import { endJob } from "../engine/jobs/jobs";
import type { View } from "../engine/session";
import type { Host } from "../host/host";
import { messageOf, rethrowIfBug } from "../model/errors";
import { printable, quote, shellWord } from "../model/text";
import { isHypervisor } from "../platforms";
import { type Definition, mdevExists, readDefinitions, startDefined } from "../schemes/mdev/mdevctl";

// mdevctl starts its devices only at boot. Once our hook has gone, nothing makes a stopped VM's until then.

interface ExportedDevice {
  readonly definition: Definition;
  readonly vm: string;
}

/** VMs' devices that mdevctl would start at boot, other than those that a hypervisor makes itself. */
function exportedDevices({ host, snapshot }: View): ExportedDevice[] {
  const { definitions } = readDefinitions(host.files);
  const attached = snapshot.vms.flatMap((vm) => vm.attached);
  return snapshot.devices.flatMap((device) => {
    const definition = definitions.find(({ uuid, auto }) => auto && uuid === device.uuid);
    const vm = device.owners.find(({ kind }) => isHypervisor(kind))?.name;
    const isMadeByHypervisor = attached.some(({ uuid, pciMapping }) => pciMapping && uuid === device.uuid);
    return device.record && definition && vm !== undefined && !isMadeByHypervisor ? { definition, vm } : [];
  });
}

/** The job that waits out a stopped VM's grace would take these devices out of the kernel again. */
async function cancelFreeing(host: Host): Promise<void> {
  await Engine.real(host).withLock(({ store }) => {
    for (const job of store.jobs.all()) if (job.kind === "free") endJob(store, job);
  });
}

/** Has mdevctl start those that are out of the kernel, and returns what to tell the operator. Hold no lock. */
export async function startExported(view: View, dryRun: boolean): Promise<string[]> {
  const exported = exportedDevices(view);
  const isFreeing = view.store?.jobs.all().some(({ kind }) => kind === "free");
  if (exported.length > 0 && isFreeing && !dryRun) await cancelFreeing(view.host);
  const lines: string[] = [];
  for (const { definition, vm } of exported) {
    const { uuid, parent } = definition;
    if (mdevExists(view.host.files, uuid)) continue;
    const byHand = `Before ${quote(vm)} starts, run: mdevctl start --uuid ${uuid} --parent ${shellWord(parent)}`;
    if (view.snapshot.hostDrained) {
      lines.push(byHand);
      continue;
    }
    try {
      if (!dryRun) await startDefined(view.host, [uuid]);
      lines.push(`mdevctl ${dryRun ? "would start" : "has started"} ${uuid}, for ${quote(vm)}.`);
    } catch (error) {
      rethrowIfBug(error);
      lines.push(printable(messageOf(error)), byHand);
    }
  }
  return lines;
}
