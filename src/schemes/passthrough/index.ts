import type { Files } from "../../host/files";
import { PCI_DEVICES } from "../../host/pci";
import { isVfioDriver } from "../../host/vfio";
import { settingsFor } from "../../model/config";
import type { LiveDevice } from "../../model/device";
import { type Card, type Gpu, isWhole, type VgpuType, WHOLE_GPU } from "../../model/gpu";
import { ourPartitions, rememberWiring } from "../../vendors/nvidia/fabric";
import { isHeldByModeset, HELD_BY_MODESET } from "../../vendors/nvidia/unbinding";
import { type DiscoveryInput, type Found, merged, type Scheme } from "../scheme";
import { discoveredFunction, functionType, liveFunction } from "../vfio/functions";
import { ourBindings, restoreHostDriver, savedDriversOf, takeFromHost } from "../vfio/host-drivers";

/** AMD's Polaris, Vega and Navi 1x. */
const RESET_BUG = /^1002:(67[c-f].|6fdf|69[89].|68[67].|66a.|73[146].)$/;

/** The GPU, then the rest of its IOMMU group. Bridges stay with the host, and VFs go when they are switched off. */
function groupOf(files: Files, address: string): [string, ...string[]] {
  const members = files.list(`${PCI_DEVICES}/${address}/iommu_group/devices`);
  const moves = (other: string): boolean =>
    other !== address && !["pci_bus", "physfn"].some((file) => files.exists(`${PCI_DEVICES}/${other}/${file}`));
  return [address, ...members.filter(moves)];
}

function wholeType(files: Files, { address, pciId, wholeBarred }: Card & Pick<Gpu, "wholeBarred">): VgpuType {
  const sysfs = `${PCI_DEVICES}/${address}`;
  const otherDevices = groupOf(files, address).filter((other) => other.slice(0, -1) !== address.slice(0, -1));
  const [barred] = [
    ...(files.text(`${sysfs}/boot_vga`) === "1" ? ["is the boot console"] : []),
    ...(files.link(`${sysfs}/iommu_group`) === null ? ["has no IOMMU group"] : []),
    ...(isHeldByModeset(files, address) ? [HELD_BY_MODESET] : []),
    ...(wholeBarred ? [wholeBarred] : []),
    ...(otherDevices.length > 0 ? [`shares its IOMMU group with ${otherDevices.join(", ")}`] : []),
  ];
  const hasVendorReset = files.text(`${sysfs}/reset_method`)?.includes("device_specific");
  const [warning] = [
    ...(RESET_BUG.test(pciId ?? "") && !hasVendorReset
      ? ["is known not to survive a reset without the vendor-reset module"]
      : []),
    ...(files.exists(`${sysfs}/reset`) ? [] : ["cannot be reset by itself, so a VM may find what the last one left"]),
  ];
  const type = functionType("passthrough", WHOLE_GPU, "The whole GPU");
  return { ...type, max: barred ? 0 : 1, needs: [], barred, warning };
}

function discover(
  { files, pci, config, records, recordsOn, bootState, silent }: DiscoveryInput,
  earlier: Found,
): Found {
  const gpus: Gpu[] = [];
  const devices: LiveDevice[] = [];
  for (const card of [...earlier.gpus, ...earlier.dormant].filter(({ pciId }) => pciId !== null)) {
    const { address } = card;
    const settings = settingsFor(config, card);
    const saved = savedDriversOf(bootState, address);
    const onVfio =
      isVfioDriver(pci.driver(address)) && groupOf(files, address).every((member) => isVfioDriver(pci.driver(member)));
    // A GPU that is passed through is still listed after config.yaml stops allowing that.
    if (!settings.passthrough && !(onVfio && saved)) continue;
    const split = "types" in card ? card : saved?.whole?.gpu;
    // Until its driver is ready, nobody can tell whether its vGPUs are owned.
    const awaited = records.some(({ gpu, scheme, vacated }) => gpu === address && scheme !== "passthrough" && !vacated);
    const inUse = silent.has(address) || earlier.devices.some(({ gpu }) => gpu === address);
    if (!split && !onVfio && (awaited || inUse)) continue;
    const alone = {
      ...pci.card(address),
      scheme: "passthrough",
      types: [],
      sharing: { rule: "one-type" },
      vfs: null,
      closed: null,
    } as const;
    const gpu = split ?? alone;
    gpus.push({ ...gpu, types: [...gpu.types.filter((type) => !isWhole(type)), wholeType(files, card)] });
    if (!onVfio) continue;
    const place = { scheme: "passthrough", gpu: address, parent: address, type: WHOLE_GPU };
    devices.push({ ...discoveredFunction(files, recordsOn, place), ifClaimed: true });
  }
  // A partition is deactivated before its GPUs go back to their drivers.
  return merged(earlier, { gpus, devices, resources: [...ourPartitions(bootState), ...ourBindings(bootState, pci)] });
}

/** A whole GPU, with the rest of its IOMMU group. It is one more type of any GPU that config.yaml opts in. */
export const passthrough: Scheme = {
  names: ["passthrough"],
  discover,
  async create(access, uuid, { gpu }) {
    const { files } = access.host;
    await rememberWiring(access.host, gpu);
    await takeFromHost(access, groupOf(files, gpu.address), gpu);
    return liveFunction(files, { scheme: "passthrough", gpu: gpu.address, parent: gpu.address, type: WHOLE_GPU }, uuid);
  },
  remove: (access, { parent }) => restoreHostDriver(access, parent),
  handover: (files, _uuid, parent) => ({ by: "address", addresses: parent === null ? [] : groupOf(files, parent) }),
};
