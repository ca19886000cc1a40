import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { unique } from "../../model/collections";
import type { Snapshot } from "../../model/device";
import { quote } from "../../model/text";
import { isOnHostDriver } from "../../model/uuid";
import type { Rewrite, VmDefinition, VmInventory } from "../../model/vm";
import { FileIndex } from "../../state/file-index";
import { UnreadableFiles } from "../unreadable";
import { parseHostPci, parseVmConfig } from "./config";
import { configFile, configFolders, configText, hasProxmox } from "./config-files";
import { editDevices } from "./edit";
import { refOfId } from "./find";
import { isOurSnippet, missingSnippet, saveSnippet } from "./hookscript";
import { liveMigrationRewrites } from "./live-migration";
import { outdatedContainers } from "./lxc-edit";
import { loadMappings, nodeName } from "./mappings";
import { isOurMapping, mappingId, noteOf } from "./names";
import { awaitsVfs, listsExactly, canProvide, whyStale, writeMapping } from "./our-mappings";
import { pve } from "./qm";

// Our mappings and hookscripts are kept as the cluster's VMs need them, since any of those may come to this node.

interface Uses {
  /** Our mappings, with their types. A snapshot's count, since a rollback needs them. */
  readonly mappings: readonly (readonly [id: string, type: string])[];
  /** The ids of those that a snapshot has, or that a pending change replaces. */
  readonly forLater: readonly string[];
  /** Null for a VM whose next start needs no hookscript of ours. */
  readonly next: { readonly hookscript: string | null } | null;
  readonly isTemplate: boolean;
  readonly hasViommu: boolean;
}

type UsesOfVm = Uses & { readonly vmid: string; readonly isHere: boolean };

function mappingsIn(text: string): [id: string, type: string][] {
  return [...text.matchAll(/^hostpci\d+:(.*)$/gm)].flatMap(([, value = ""]) => {
    const entry = parseHostPci(0, value);
    const note = entry && noteOf(entry);
    return note ? [[note.mapping, note.type]] : [];
  });
}

function usesIn(text: string): Uses | null {
  const mappings = mappingsIn(text);
  if (mappings.length === 0) return null;
  const { current, next } = parseVmConfig(text);
  const { hostpci, hookscript, isTemplate, lock } = next;
  const snapshots = text.split(/^(?=\[)/m).filter((section) => /^\[(?!PENDING\])/i.test(section));
  const replaced = current.hostpci.filter((entry) => !hostpci.some((other) => other.text === entry.text));
  return {
    mappings,
    forLater: [
      ...mappingsIn(snapshots.join("")).map(([id]) => id),
      ...replaced.flatMap((each) => noteOf(each)?.mapping ?? []),
    ],
    next: hostpci.some(noteOf) && !isTemplate && lock === null ? { hookscript } : null,
    isTemplate,
    hasViommu: /^machine:.*viommu=|^args:.*-iommu/m.test(text),
  };
}

/** `isWhole` is false if a config could not be read, so that a mapping may be in use after all. */
function clusterUses(files: Files): { uses: UsesOfVm[]; isWhole: boolean } {
  const index = new FileIndex<Uses | null>(files, "proxmox-cluster", 3);
  const unreadable = new UnreadableFiles(files);
  const uses = configFolders(files).flatMap((folder) =>
    files.list(folder).flatMap((name) => {
      const [file, vmid] = [`${folder}/${name}`, /^(\d+)\.conf$/.exec(name)?.[1]];
      const found =
        vmid && unreadable.attempt(file, () => index.get(file, (stats) => configText(files, file, stats), usesIn));
      return found ? { ...found, vmid, isHere: files.exists(configFile(vmid)) } : [];
    }),
  );
  index.save();
  return { uses, isWhole: unreadable.causes.length === 0 };
}

/** This node's VMs count as `vms` shows them, since a dry run has edited them only there. */
function neededMappings(uses: readonly UsesOfVm[], vms: readonly VmDefinition[]): Set<string> {
  return new Set([
    ...uses.flatMap(({ isHere, isTemplate, mappings, forLater }) =>
      isHere && !isTemplate ? forLater : mappings.map(([id]) => id),
    ),
    ...vms.flatMap(({ attached }) =>
      attached.flatMap(({ profile, pciMapping }) => (pciMapping ? mappingId(profile, pciMapping.type) : [])),
    ),
  ]);
}

async function deleteMapping(host: Host, id: string): Promise<void> {
  // A VM of any node may have been given it since the plan.
  if (clusterUses(host.files).uses.some(({ mappings }) => mappings.some(([used]) => used === id))) return;
  await pve(host, "pvesh", ["delete", `/cluster/mapping/pci/${id}`]);
}

export function outdatedFiles(
  host: Host,
  { gpus: allGpus, devices, vms }: Snapshot & VmInventory,
  prune: boolean,
): Rewrite[] {
  const { files } = host;
  if (!hasProxmox(files) || nodeName(files) === null) return [];
  const { uses, isWhole } = clusterUses(files);
  const [used, local] = [new Map(uses.flatMap(({ mappings }) => mappings)), loadMappings(files)];
  const rewrites: Rewrite[] = [];

  for (const [id, type] of used) {
    const own = local.get(id) ?? [];
    const offering = allGpus.flatMap(({ address, types }) => (types.some((each) => each.id === type) ? address : []));
    const gpus = offering.filter((gpu) => canProvide(files, gpu, type));
    // Without a card for it no VM can start here, and the entries wait for one that is only not ready yet.
    const isCurrent = offering.some((gpu) => awaitsVfs(files, gpu, type))
      ? own.length > 0
      : gpus.length === 0 || listsExactly(files, own, gpus, type);
    if (isCurrent) continue;
    const why = whyStale(files, own, type) ?? "this node's cards have changed";
    rewrites.push({ what: `the mapping ${quote(id)}`, why, perform: () => writeMapping(host, { id, type, gpus }) });
  }
  // QEMU cannot migrate a device behind a guest's IOMMU, and would not start such a VM if it were told to.
  const unfit = uses.flatMap(({ hasViommu, mappings }) => (hasViommu ? mappings.map(([id]) => id) : []));
  rewrites.push(
    ...liveMigrationRewrites(
      host,
      [...used].filter(([id]) => !unfit.includes(id)),
      devices,
    ),
  );
  const needed = neededMappings(uses, vms);
  for (const id of prune && isWhole ? local.keys() : []) {
    if (!isOurMapping(id) || needed.has(id)) continue;
    rewrites.push({
      what: `the mapping ${quote(id)}`,
      why: "no VM uses it, so it goes",
      perform: () => deleteMapping(host, id),
    });
  }

  for (const { vmid, next, isHere } of uses) {
    if (!isHere || !next || isOurSnippet(next.hookscript)) continue;
    const vm = refOfId(files, vmid);
    const perform = (): Promise<void> => editDevices(host, vm, { remove: [], add: [] });
    rewrites.push({ what: `the hookscript of ${quote(vm.name)}`, why: "it no longer calls ours", perform });
  }
  for (const volume of unique(uses.flatMap(({ next }) => next?.hookscript ?? []))) {
    const snippet = missingSnippet(files, volume);
    if (!snippet) continue;
    const perform = (): Promise<void> => Promise.resolve(saveSnippet(files, snippet));
    rewrites.push({ what: `the snippet ${quote(volume)}`, why: "this node lacks it", perform });
  }
  const ofContainers = devices.flatMap(({ uuid, live }) => (live && isOnHostDriver(uuid) ? live.parent : []));
  return [...rewrites, ...outdatedContainers(host, ofContainers)];
}
