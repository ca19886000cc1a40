import type { Files } from "../../host/files";
import type { Device } from "../../model/device";
import { Failure } from "../../model/errors";
import { quote } from "../../model/text";
import { notesDevice } from "../../model/vm";
import type { Hook } from "../platform";
import { configFile, configFolders, loadVmConfig } from "./config-files";
import { readVms } from "./inventory";
import { containerFile, loadContainerConfig } from "./lxc-config";
import { requireOwnNodes } from "./lxc-edit";
import { loadMappings } from "./mappings";
import { refOf } from "./names";
import { releaseStartReservations, reserveForStart } from "./reserving";
import { requireFreshMappings } from "./start-checks";
import { vmOf } from "./vm";

/** On a migration's target the config is still the source node's, also at the stop of one that was cancelled. */
function configOnAnyNode(files: Files, vmid: string): string {
  const file = configFile(vmid);
  if (files.exists(file)) return file;
  return (
    configFolders(files)
      .map((folder) => `${folder}/${vmid}.conf`)
      .find((each) => files.exists(each)) ?? file
  );
}

/** What our hookscript runs. Only `pre-start` can refuse, and it cannot change the VM's config for this start. */
export const hook: Hook = {
  name: "proxmox",
  summary: "For Proxmox: place a VM's devices before it starts, and free them after it stops",
  positionals: {
    vmid: { arity: "one", describe: "The VM's id" },
    phase: { arity: "one", describe: "pre-start, post-start or post-stop; any other does nothing" },
    worker: { arity: "optional", describe: "The pid of the task that starts the VM" },
  },
  example: ["-- 104 pre-start", "As the hookscript calls it"],
  translate(files, [vmid = "", phase = "", worker]) {
    if (!["pre-start", "post-start", "post-stop"].includes(phase)) return null;
    if (!/^\d{3,9}$/.test(vmid)) throw new Failure("usage", `${quote(vmid)} is not a VMID.`);
    // That frees the VFs which its start had to pass over.
    if (phase === "post-start") return { wants: "sync" };
    if (files.exists(containerFile(vmid))) {
      if (phase === "post-stop") return { wants: "sync" };
      requireOwnNodes(files, vmid);
      const container = refOf(vmid, loadContainerConfig(files, vmid)?.name ?? null);
      return { wants: "prepare-container", container, starter: Number(worker) || null };
    }
    const { current } = loadVmConfig(files, vmid, configOnAnyNode(files, vmid));
    if (current.isTemplate) return null;
    const vm = vmOf(files, vmid, current, loadMappings(files));
    if (phase === "post-stop")
      return { wants: "unprepare", vm, migrated: false, handBack: () => releaseStartReservations(files, vmid) };

    requireFreshMappings(files, current);
    // Proxmox finds an mdev by its UUID, and a VF by the reservations.
    const handOver = (devices: readonly Device[]): Promise<void> => {
      const vfs = devices.flatMap(({ uuid, handover }) =>
        handover.by === "address" && notesDevice(vm, uuid) ? handover.addresses : [],
      );
      return reserveForStart(files, vmid, vfs, () => readVms(files).vms);
    };
    return { wants: "prepare", vm, starter: Number(worker) || null, handOver };
  },
};
