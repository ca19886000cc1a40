import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { Pci, PCI_DEVICES } from "../../host/pci";
import { isVfioDriver } from "../../host/vfio";
import { present, unique } from "../../model/collections";
import { Failure } from "../../model/errors";
import { WHOLE_GPU } from "../../model/gpu";
import { digestOf, MAX_CONFIG_BYTES, namingFile, requireQuorum } from "./config-files";
import { type MapEntry, MAPPINGS, nodeName, parseMappings, settingsOfMapping } from "./mappings";
import { isVgpuType } from "./names";
import { copyPermissions } from "./permissions";
import { functionsOf, parseProperties } from "./properties";
import { pve } from "./qm";

/** What Proxmox compares with the hardware at each start. */
function identityOf(files: Files, id: string): Record<string, string | null> {
  const address = present(functionsOf(files, id)[0]);
  const idOf = (...names: string[]): string | null => {
    const parts = names.flatMap((name) => files.text(`${PCI_DEVICES}/${address}/${name}`)?.slice(2) ?? []);
    return parts.length === names.length ? parts.join(":") : null;
  };
  return {
    id: idOf("vendor", "device"),
    iommugroup: files.linkName(`${PCI_DEVICES}/${address}/iommu_group`),
    "subsystem-id": idOf("subsystem_vendor", "subsystem_device"),
  };
}

/** What a mapping lists of a GPU for a type: its VFs, the card itself, or for passthrough all the functions of its slot. */
function pathsOf(files: Files, gpu: string, type: string): string[] {
  if (type === WHOLE_GPU) return [gpu.slice(0, -2)];
  const hasMdevs = isVgpuType(type) && files.exists(`${PCI_DEVICES}/${gpu}/mdev_supported_types`);
  return hasMdevs ? [gpu] : new Pci(files).virtualFunctions(gpu);
}

/**
 * Whether Proxmox can take a type from a GPU as it is now. It checks every alternative at each start, so a card that
 * makes no vGPUs, as while it is passed through, would fail every VM of the mapping.
 */
export function canProvide(files: Files, gpu: string, type: string): boolean {
  const [first] = pathsOf(files, gpu, type);
  const makesVgpus = ["mdev_supported_types", "nvidia"].some((name) => files.exists(`${PCI_DEVICES}/${first}/${name}`));
  return first !== undefined && (makesVgpus || !isVgpuType(type));
}

/** Whether a GPU that is said to offer a type has no VFs for it yet, as in a dry run that has switched them on. */
export const awaitsVfs = (files: Files, gpu: string, type: string): boolean =>
  pathsOf(files, gpu, type).length === 0 && !isVfioDriver(new Pci(files).driver(gpu));

const gpusByEntries = new WeakMap<readonly MapEntry[], string[]>();

/** The GPUs that a mapping's alternatives are, or are VFs of. Hundreds of VMs may ask about one mapping. */
export function gpusOf(files: Files, entries: readonly MapEntry[]): string[] {
  const gpuOf = (id: string): string => new Pci(files).physicalFunction(id) ?? present(functionsOf(files, id)[0]);
  const gpus = gpusByEntries.get(entries) ?? unique(entries.flatMap(({ ids }) => ids.map(gpuOf)));
  gpusByEntries.set(entries, gpus);
  return gpus;
}

/** Why Proxmox could not start a VM by this node's alternatives of one of our mappings; null if it could. */
export function whyStale(files: Files, entries: readonly MapEntry[], type: string): string | null {
  if (entries.length === 0) return "it has no entry for this node";
  const listed = entries.flatMap(({ ids }) => ids);
  for (const { ids, text } of entries) {
    const [address = ""] = ids;
    if (!files.exists(`${PCI_DEVICES}/${functionsOf(files, address)[0]}`)) return `${address} is not there`;
    const mapped = parseProperties(text);
    const [key, value] = Object.entries(identityOf(files, address)).find(([k, v]) => (mapped[k] ?? null) !== v) ?? [];
    if (key) return `the ${key} of ${address} is ${value ?? "missing"}, not ${mapped[key] ?? "missing"}`;
  }
  const gpus = gpusOf(files, entries);
  const useless = gpus.find((gpu) => !canProvide(files, gpu, type));
  if (useless !== undefined) return `${useless} does not offer its type now`;
  const parents = gpus.flatMap((gpu) => pathsOf(files, gpu, type));
  const lacking = parents.find((parent) => !listed.includes(parent));
  return lacking === undefined ? null : `it lacks ${lacking}`;
}

function entriesFor(files: Files, node: string, gpus: readonly string[], type: string): string[] {
  return gpus
    .flatMap((gpu) => pathsOf(files, gpu, type))
    .map((path) =>
      Object.entries({ ...identityOf(files, path), node, path })
        .flatMap(([key, value]) => (value === null ? [] : `${key}=${value}`))
        .join(","),
    );
}

const isDescription = (part: string): boolean => part.startsWith("description=");

/** Proxmox writes an entry's keys in an order of its own, and the operator may have described it. */
const canonical = (entries: readonly string[]): string =>
  entries
    .map((text) =>
      text
        .split(",")
        .filter((part) => !isDescription(part))
        .sort()
        .join(),
    )
    .join(" ");

function withDescription(text: string, earlier: readonly MapEntry[]): string {
  const { node, path } = parseProperties(text);
  const same = earlier.find((entry) => entry.node === node && parseProperties(entry.text).path === path);
  return [text, ...(same?.text.split(",").filter(isDescription) ?? [])].join(",");
}

/** Whether a mapping lists exactly these GPUs for this node, as they are now. */
export function listsExactly(files: Files, own: readonly MapEntry[], gpus: readonly string[], type: string): boolean {
  return canonical(own.map(({ text }) => text)) === canonical(entriesFor(files, nodeName(files) ?? "", gpus, type));
}

/** Room for a mapping's id and settings. */
const SETTINGS_BYTES = 512;

export const LIVE_MIGRATION_FLAG = "live-migration-capable";

export interface MappingSpec {
  readonly id: string;
  readonly type: string;
  readonly gpus: readonly string[];
  /** The mapping that the VM has had. If this one is new, it takes over that one's settings and other nodes. */
  readonly replaces?: string;
  /** It also takes over who may use that one. */
  readonly keepsPermissions?: boolean;
}

/** Makes this node's alternatives of a mapping those of these GPUs, and keeps those of the other nodes. */
export async function writeMapping(host: Host, spec: MappingSpec): Promise<void> {
  const { id, type, gpus, replaces = "" } = spec;
  const { files } = host;
  const node = nodeName(files);
  if (node === null) throw new Failure("failed", "/etc/pve/local does not give this node's name.");
  const bytes = files.bytes(MAPPINGS) ?? Buffer.alloc(0);
  const mappings = namingFile(files, MAPPINGS, () => parseMappings(bytes.toString()));
  const before = mappings.get(id);
  const own = before?.filter((entry) => entry.node === node) ?? [];
  if (before && listsExactly(files, own, gpus, type)) return;

  requireQuorum(files);
  const earlier = before ?? mappings.get(replaces) ?? [];
  const ours = entriesFor(files, node, gpus, type).map((text) => withDescription(text, earlier));
  const inherited = settingsOfMapping(bytes.toString(), replaces);
  // Only another node's cards of the same models are known to offer the new type.
  const isAlike = ({ text }: MapEntry): boolean =>
    isVgpuType(type) &&
    inherited.has("mdev") &&
    ours.some((each) => parseProperties(each).id === parseProperties(text).id);
  const others = (before ?? earlier.filter(isAlike)).filter((entry) => entry.node !== node);
  const entries = [...others.map(({ text }) => text), ...ours];
  const growth = entries.join("\n\tmap ").length - (before ?? []).map(({ text }) => text).join("\n\tmap ").length;
  if (bytes.length + growth + SETTINGS_BYTES > MAX_CONFIG_BYTES) {
    const limit = `${MAPPINGS} would pass Proxmox's limit of 1 MiB`;
    throw new Failure("failed", `${limit}. Use fewer profiles, or remove unused mappings: vgpuctl apply --prune`);
  }

  const settings = new Map([["description", "Written by vgpuctl attach"], ...inherited]);
  // With this flag QEMU refuses to start on a device that cannot migrate.
  if (!earlier.some(isAlike)) settings.delete(LIVE_MIGRATION_FLAG);
  if (!before && spec.keepsPermissions) await copyPermissions(host, replaces, id);
  if (isVgpuType(type)) settings.set("mdev", "1");
  else settings.delete("mdev");
  const call = before
    ? ["set", `/cluster/mapping/pci/${id}`, "--digest", digestOf(bytes)]
    : ["create", "/cluster/mapping/pci", "--id", id, ...[...settings].flatMap(([key, value]) => [`--${key}`, value])];
  await pve(host, "pvesh", [...call, ...entries.flatMap((text) => ["--map", text])]);
}
