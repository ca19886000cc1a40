import { localIdOf } from "../../model/owner";
import type { Hypervisor, OwnDevices, VmControl } from "../hypervisor";
import { CONFIGS } from "./config";
import { editDevices, planEdit, uuidsFor } from "./edit";
import { allVms, findByIdOrName, refOfId } from "./find";
import { hook } from "./hook";
import { installation } from "./installation";
import { readVms } from "./inventory";
import { CONTAINERS } from "./lxc-config";
import { checkContainerEdit, findContainer, removeNodes, setNodes } from "./lxc-edit";
import { vmidOfUuid } from "./names";
import { outdatedFiles } from "./outdated";
import { shutDownVm, startVm, vmState } from "./qm";
import { checkRestart } from "./start-checks";
import { keepOff } from "./reserving";

const control: VmControl = {
  find: ({ files }, typed) => Promise.resolve(findByIdOrName(files, typed)),
  editDevices,
  state: vmState,
  shutDown: shutDownVm,
  checkRestart,
  start: startVm,
};

const ownDevices: OwnDevices = {
  ownerOfUuid(files, uuid) {
    const vmid = vmidOfUuid(uuid);
    return vmid === null ? null : { ...refOfId(files, vmid), running: false, pid: null };
  },
  nextUuids: uuidsFor,
  checkEdit: async (host, vm, edit) => (await planEdit(host, vm, edit)).uuids,
  outdatedFiles,
  keepOff,
};

export const proxmox: Hypervisor = {
  kind: "proxmox",
  hook,
  folders: [CONFIGS, CONTAINERS],
  installation,
  check: () => Promise.resolve([]),
  readVms,
  vmNames: (files) => allVms(files, { templates: true }).flatMap((vm) => [localIdOf(vm), vm.name]),
  listVms: (files, wanted) => allVms(files).filter(({ name }) => wanted(name)),
  control,
  ownDevices,
  guests: null,
  systemContainers: { find: findContainer, checkEdit: checkContainerEdit, setNodes, removeNodes },
};
