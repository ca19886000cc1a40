import { askDrivers } from "../../engine/observe/health";
import { PCI_DEVICES } from "../../host/pci";
import { isPciAddress } from "../../model/address";
import { type GpuFailure, gpuAt } from "../../model/gpu";
import { namedByHand } from "../../model/vm";
import { type Check, devicesOn, type Examination } from "./check";

/** The last verdicts, which only `doctor` asks for anew. */
async function failuresOf({ host, config, snapshot, thorough }: Examination): Promise<Map<string, GpuFailure>> {
  const failures = new Map(snapshot.failures);
  if (!thorough || snapshot.hostDrained) return failures;
  for (const [address, failure] of await askDrivers(host, config, snapshot.silent)) {
    if (failure) failures.set(address, failure);
    else failures.delete(address);
  }
  return failures;
}

async function checkFailed(examination: Examination): Promise<void> {
  const { snapshot, fault, warning } = examination;
  const failures = await failuresOf(examination);
  for (const [address, { why, fix }] of failures) {
    const model = gpuAt([...snapshot.gpus, ...snapshot.dormant], address)?.model;
    const name = model ? `${address} (${model})` : address;
    const about = { subject: address, devices: devicesOn(examination, address) };
    if (snapshot.failures.has(address)) fault(`${name} ${why}, and takes nothing new.`, fix, about);
    else fault(`${name} ${why}.`, `Close it with vgpuctl apply. ${fix}`, about);
  }
  for (const address of [...snapshot.failures.keys()].filter((each) => !failures.has(each)))
    warning(`${address} is sound again, but still closed.`, "vgpuctl apply", { subject: address });
}

function checkGone(examination: Examination): void {
  const { snapshot, store, fault, warning } = examination;
  for (const address of snapshot.gone) {
    // Its VFs have gone with it, and they are on its bus.
    const wasOfCard = (source: string): boolean =>
      isPciAddress(source) &&
      source.slice(0, -4) === address.slice(0, -4) &&
      !examination.host.files.exists(`${PCI_DEVICES}/${source}`);
    const vms = snapshot.vms.filter((vm) => namedByHand(vm).some(wasOfCard)).map(({ name }) => name);
    const devices = devicesOn(examination, address);
    const wasPlanned = store?.memo("drained")?.includes(address) && vms.length + devices.length === 0;
    const fix =
      vms.length > 0
        ? "Put it back, or give its VMs other devices with vgpuctl set VM PROFILE, and forget it: vgpuctl apply --prune"
        : "Put it back, or move its devices and forget it: vgpuctl apply --prune";
    (wasPlanned ? warning : fault)(`${address} is no longer in this machine.`, fix, { subject: address, devices, vms });
  }
}

/** GPUs that have failed or have gone, and a host that is drained. */
export const gpus: Check = async (examination) => {
  const { snapshot, warning } = examination;
  if (snapshot.hostDrained) {
    const devices = snapshot.devices.filter(({ record, live }) => record && !live);
    warning("This host is drained, so nothing starts on its GPUs.", "vgpuctl undrain --all", { devices });
  }
  await checkFailed(examination);
  checkGone(examination);
};
