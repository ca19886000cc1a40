import { groupBy, unique } from "../../model/collections";
import { settingsFor } from "../../model/config";
import { rethrowIfBug, messageOf } from "../../model/errors";
import type { Gpu } from "../../model/gpu";
import { describeSetup } from "../../model/gpu-setup";
import { plural } from "../../model/text";
import { diagnoseGpus } from "../../operations/reports/diagnose";
import { ineffectiveSettings } from "../../vendors/ineffective-settings";
import { currentScheduler, setSchedulerArguments } from "../../vendors/nvidia/scheduler";
import type { About } from "../finding";
import { type Check, devicesOn, type Examination } from "./check";

/** apply goes by what it last read back, so only this sees a scheduler that was changed by hand. */
async function checkScheduler({ host, snapshot, config, fault, warning }: Examination, gpu: Gpu): Promise<void> {
  const { address } = gpu;
  const wanted = settingsFor(config, gpu).scheduler;
  if (!wanted || snapshot.sources.hardware.schedulerOf(address) !== wanted) return;
  try {
    const current = await currentScheduler(host, address);
    const fix = `While no VM runs on it: nvidia-smi ${setSchedulerArguments(address, wanted).join(" ")}`;
    const message = `${address} has the ${current} scheduler, and not the ${wanted} one.`;
    if (current !== wanted) fault(message, fix, { subject: address });
  } catch (error) {
    rethrowIfBug(error);
    warning(`A GPU's scheduler cannot be read: ${messageOf(error)}`, "nvidia-smi vgpu -ss");
  }
}

export const drivers: Check = async (examination) => {
  const { host, snapshot, config, fault, warning } = examination;
  const diagnoses = await diagnoseGpus(examination);
  const isUndiagnosed = ({ address }: { address: string }): boolean =>
    !diagnoses.some((each) => each.addresses.includes(address));
  const ready = snapshot.gpus.filter(isUndiagnosed);
  const stuck = unique([
    ...snapshot.silent,
    ...snapshot.gpus.flatMap(({ address, closed }) => (closed === "stalled" ? address : [])),
  ]);
  const about = (addresses: readonly string[]): About => ({
    subject: addresses.join(", "),
    devices: devicesOn(examination, ...addresses),
  });
  if (ready.length + diagnoses.length + snapshot.gone.length === 0)
    fault("No GPU offers vGPUs.", "Install and load the vendor's vGPU host driver, such as nvidia-vgpu-vfio or kvmgt.");
  for (const { addresses, message, fix, isFault } of diagnoses) {
    // A drained host is not set up, and its driver may be in the middle of an upgrade.
    if (snapshot.hostDrained || addresses.some((address) => stuck.includes(address))) continue;
    const hit = about(addresses);
    (isFault || ready.length === 0 || hit.devices?.length ? fault : warning)(message, fix, hit);
  }
  const pending = snapshot.pendingSetup.filter(({ card }) => isUndiagnosed(card));
  for (const [setup, alike] of groupBy(pending, describeSetup)) {
    const subject = alike.map(({ card }) => card.address).join(", ");
    fault(`config.yaml asks to ${setup} of ${subject}.`, "vgpuctl apply", { subject });
  }
  if (stuck.length > 0) {
    const fix = "If it stays so, see dmesg, and reload the driver once its VMs are off.";
    fault(`The driver of ${stuck.join(", ")} is stuck in a request.`, fix, about(stuck));
  }
  // nvidia-smi would hang on a stuck driver.
  if (stuck.length === 0) await Promise.all(snapshot.gpus.map((gpu) => checkScheduler(examination, gpu)));
  for (const message of ineffectiveSettings(host.files, config, snapshot))
    warning(message, "Correct or remove the setting, going by: vgpuctl gpus");
  for (const { address, model, types } of ready) {
    const whole = types.find(({ scheme }) => scheme === "passthrough");
    const risk = whole?.barred ?? whole?.warning;
    if (risk)
      warning(`${address} (${model}) ${risk}.`, "Fix that, or take passthrough: true out of config.yaml.", {
        subject: address,
      });
  }
  return `${plural(ready.length, "GPU")} ready.`;
};
