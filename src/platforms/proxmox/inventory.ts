import type { Files } from "../../host/files";
import { groupBy, unique } from "../../model/collections";
import { namedByHand, type VmDefinition, type VmInventory } from "../../model/vm";
import { FileIndex } from "../../state/file-index";
import { UnreadableFiles } from "../unreadable";
import { parseVmConfig, PVE, type VmConfig } from "./config";
import { configFile, configText, hasProxmox, qemuPidOf, vmids } from "./config-files";
import { lxcClaims } from "./lxc";
import { localMappings, type Mappings, MAPPINGS } from "./mappings";
import { noteOf, refOf } from "./names";
import { NO_VM, readReservations, type PciReservation, RESERVATIONS, isInForce } from "./reservations";
import { type HostPciOfVm, setAsideFor } from "./set-aside";
import { vmOf } from "./vm";

/** Raise it whenever `configWithDevices` would give something else for the same text. */
const INDEX_VERSION = 3;

/** Null for a VM that takes no host device. */
function configWithDevices(text: string): VmConfig | null {
  const config = parseVmConfig(text);
  if (config.current.isTemplate) return null;
  return [config.current, config.next].some(({ hostpci, args }) => hostpci.length > 0 || args !== "") ? config : null;
}

/** For a VM that has only reservations here, as while it migrates to this node. */
const NO_CONFIG = parseVmConfig("name:");

function definitionsOf(
  files: Files,
  vmid: string,
  { current, next }: VmConfig,
  mappings: Mappings,
  reserved: readonly string[],
): VmDefinition[] {
  const pid = qemuPidOf(files, vmid);
  const now = vmOf(files, vmid, current, mappings);
  const defined: VmDefinition = { ...vmOf(files, vmid, next, mappings), from: "defined", pid: null };
  if (pid !== null || current.hasState) {
    const hostdevs = unique([...now.hostdevs, ...reserved]);
    return [{ ...now, hostdevs, from: pid === null ? "saved" : "running", pid }, defined];
  }
  // A pending change can still be reverted.
  return [{ ...defined, hostdevs: unique([...defined.hostdevs, ...namedByHand(now), ...reserved]) }];
}

/** Reads Proxmox's own files. `qm` takes a second to start, and waits for the VM whose hook we may be in. */
export function readVms(files: Files): VmInventory {
  const unreadable = new UnreadableFiles(files);
  if (!unreadable.attempt(PVE, () => hasProxmox(files))) return { vms: [], unreadable: unreadable.causes, choices: [] };

  const index = new FileIndex<VmConfig | null>(files, "proxmox", INDEX_VERSION);
  const configs = new Map<string, VmConfig>();
  for (const vmid of unreadable.attempt(PVE, () => vmids(files)) ?? []) {
    const file = configFile(vmid);
    const config = unreadable.attempt(file, () =>
      index.get(file, (stats) => configText(files, file, stats), configWithDevices),
    );
    if (config) configs.set(vmid, config);
  }
  index.save();

  const mappings: Mappings = unreadable.attempt(MAPPINGS, () => localMappings(files)) ?? new Map();
  const reservations =
    unreadable.attempt(RESERVATIONS, () => readReservations(files)) ?? new Map<string, PciReservation>();
  const standing = [...reservations].filter(([, held]) => held.vmid !== NO_VM && isInForce(files, held));
  const reservedBy = groupBy(standing, ([, { vmid }]) => vmid);
  const vms = unique([...configs.keys(), ...reservedBy.keys()]).flatMap((vmid) => {
    const reserved = reservedBy.get(vmid)?.map(([address]) => address) ?? [];
    return definitionsOf(files, vmid, configs.get(vmid) ?? NO_CONFIG, mappings, reserved);
  });

  const byHand = [...configs].flatMap(([vmid, { current, next }]): HostPciOfVm[] => {
    const leaving = current.hostpci.filter(({ text }) => !next.hostpci.some((entry) => entry.text === text));
    return [...next.hostpci, ...leaving].flatMap((hostpci) =>
      noteOf(hostpci) ? [] : { vm: refOf(vmid, next.name), hostpci },
    );
  });
  const choices = [...setAsideFor(files, byHand, mappings, reservations), ...lxcClaims(files, unreadable)];
  return { vms, unreadable: unreadable.causes, choices };
}
