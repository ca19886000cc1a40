import { setTimeout as sleep } from "node:timers/promises";
import type { Files } from "../../host/files";
import { kernelError } from "../../host/host";
import { PCI_DEVICES } from "../../host/pci";
import { groupNode, guardsFor } from "../../host/vfio";
import type { LiveDevice } from "../../model/device";
import { errorCode } from "../../model/errors";
import type { DormantGpu, Gpu, GpuFacts } from "../../model/gpu";
import { boardOf } from "../../vendors/type-descriptions";
import { type DiscoveryInput, type Found, merged, readUnlessSilent, type Scheme } from "../scheme";
import { byAddress, discoveredFunction, liveFunction } from "../vfio/functions";
import { factsOf, type Names, offeringOf, type CardReading } from "./offers";

const BUSY_TRIES = 10;

const fileOf = (vf: string, name: string): string => `${PCI_DEVICES}/${vf}/nvidia/${name}`;

/** Types keep the ids that they have under mdev, so that profiles and records outlast a change of scheme. */
function currentType(files: Files, vf: string): string | null {
  const id = files.text(fileOf(vf, "current_vgpu_type")) ?? "0";
  return id === "0" ? null : `nvidia-${id}`;
}

export function parseCreatable(text: string): Names {
  return Object.fromEntries(
    [...text.matchAll(/^ *(\d+) *: *(\S.*)$/gm)].map(([, id, name = ""]) => [`nvidia-${id}`, name.trim()]),
  );
}

const creatableOn = (files: Files, vf: string): Names =>
  parseCreatable(files.text(fileOf(vf, "creatable_vgpu_types")) ?? "");

const isVendorCard = (files: Files, address: string): boolean =>
  files.exists(`${PCI_DEVICES}/${address}/virtfn0/nvidia/current_vgpu_type`);

/** While the driver cannot say, a recorded device that has its VFIO node is taken to be there. */
function presumedDevices({ files, records }: DiscoveryInput, gpu: string): LiveDevice[] {
  return records
    .filter((record) => record.gpu === gpu && record.scheme === "vendor-vfio" && !record.vacated)
    .flatMap(({ uuid, parent, type }) =>
      parent === null ? [] : liveFunction(files, { scheme: "vendor-vfio", gpu, parent, type }, uuid),
    )
    .filter(({ iommuGroup }) => iommuGroup !== null && files.exists(groupNode(files, iommuGroup)));
}

function readCard({ files, pci, recordsOn }: DiscoveryInput, gpu: string): CardReading {
  const vfs = pci.virtualFunctions(gpu);
  const devices = vfs.flatMap((parent) => {
    const type = currentType(files, parent);
    return type === null ? [] : discoveredFunction(files, recordsOn, { scheme: "vendor-vfio", gpu, parent, type });
  });
  const empty = vfs.find((vf) => !devices.some(({ parent }) => parent === vf));
  const recordedName = ({ uuid, parent, type }: LiveDevice): string =>
    recordsOn.get(parent)?.find((record) => record.uuid === uuid)?.typeName ?? type;
  return {
    vfs,
    devices,
    creatable: empty === undefined ? {} : creatableOn(files, empty),
    recorded: Object.fromEntries(devices.map((device) => [device.type, recordedName(device)])),
  };
}

function discover(input: DiscoveryInput, earlier: Found): Found {
  const { files, pci, facts } = input;
  const gpus: Gpu[] = [];
  const dormant: DormantGpu[] = [];
  const devices: LiveDevice[] = [];
  const learned = new Map<string, GpuFacts>();
  for (const card of earlier.dormant.filter(({ address }) => isVendorCard(files, address))) {
    const { address } = card;
    const shown = readUnlessSilent(input, address, () => readCard(input, address));
    if ("why" in shown) {
      dormant.push({ ...card, ...shown });
      devices.push(...presumedDevices(input, address));
      continue;
    }
    const known = factsOf(files, card, shown, facts.get(address), [...learned.values(), ...facts.values()]);
    const offering = offeringOf(known, shown);
    learned.set(address, known);
    devices.push(...shown.devices);
    gpus.push({
      ...pci.card(address, boardOf(offering.types[0]?.name ?? "")),
      ...offering,
      vfs: shown.vfs,
      closed: null,
    });
  }
  return merged(earlier, { gpus, dormant, devices, facts: learned });
}

/** NVIDIA's own VFIO driver, where a type is written to the VF. The writes are not idempotent, so each is checked. */
export const vendorVfio: Scheme = {
  names: ["vendor-vfio"],
  discover,

  availableOn: (files, vf) => new Map(Object.keys(creatableOn(files, vf)).map((id) => [id, 1])),

  probeAttributes: (files) =>
    files
      .list(PCI_DEVICES)
      .filter((address) => address.endsWith(".0") && isVendorCard(files, address))
      .map((address) => fileOf(`${address}/virtfn0`, "creatable_vgpu_types")),

  async create({ host: { files }, kernel }, uuid, { gpu, type, parent }) {
    await kernel.write(fileOf(parent, "current_vgpu_type"), type.id.replace("nvidia-", ""));
    if (currentType(files, parent) !== type.id)
      throw kernelError("NO_DEVICE", "the driver took the request, but no device appeared");
    return liveFunction(files, { scheme: "vendor-vfio", gpu: gpu.address, parent, type: type.id }, uuid);
  },

  async remove({ host: { files }, kernel }, { parent, type, sysfs }) {
    // Another type there is someone else's device: ours has gone already.
    for (let tries = 1; currentType(files, parent) === type; tries++) {
      try {
        await kernel.write(fileOf(parent, "current_vgpu_type"), "0", guardsFor(files, sysfs));
        if (currentType(files, parent) === type)
          throw kernelError("NO_EFFECT", "the driver took the request, but the device stayed");
      } catch (error) {
        // EBUSY: the driver's process for the last VM has not yet ended.
        if (errorCode(error) !== "EBUSY" || tries === BUSY_TRIES) throw error;
        await sleep(tries * 200);
      }
    }
  },

  handover: (_files, _uuid, parent) => byAddress(parent),
};
