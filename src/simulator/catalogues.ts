import { groupBy, unique } from "../model/collections";
import type { Model } from "./cards";
import type { Tree } from "./tree";

/** The files in /usr/share that describe a host's cards. */
export function writeCatalogues(tree: Tree, models: readonly Model[]): void {
  const byVendor = groupBy(
    models.flatMap(({ pci }) => pci ?? []),
    ({ vendor }) => vendor,
  );
  const ids = [...byVendor].flatMap(([vendor, cards]) => [
    `${vendor}  Vendor`,
    ...unique(cards.map(({ device, name }) => `\t${device}  ${name}`)),
  ]);
  tree.put("/usr/share/hwdata/pci.ids", `# The simulated cards\n${ids.join("\n")}\n`);
  const types = models
    .filter(({ scheme }) => scheme === "vendor-vfio")
    .flatMap(({ pci, types: all }) =>
      all.map(
        ({ id, name }) =>
          `<vgpuType id="${id.slice(7)}" name="${name}">\n<devId vendorId="0x10de" deviceId="0x${pci?.device.toUpperCase()}"/>\n</vgpuType>`,
      ),
    );
  if (types.length > 0)
    tree.put("/usr/share/nvidia/vgpu/vgpuConfig.xml", `<vgpuconfig>\n${unique(types).join("\n")}\n</vgpuconfig>\n`);
}
