import type { Files } from "../../host/files";
import { lock } from "../../host/lock";
import { Failure } from "../../model/errors";
import { localIdOf } from "../../model/owner";
import { compareText } from "../../model/text";
import { namedByHand, type UsedVf, type Vm } from "../../model/vm";
import type { VfUse } from "../hypervisor";
import { hasProxmox } from "./config-files";
import { loadMappings } from "./mappings";
import { isOurMapping, refOf } from "./names";
import { functionsOf } from "./properties";
import { NO_VM, OURS, readReservations, type PciReservation, RESERVATIONS, RUN, isInForce } from "./reservations";

/** How long Proxmox may take from `pre-start` to picking the VFs. It activates the VM's disks between. */
const START_RESERVATION_S = 300;

type Reservations = Map<string, PciReservation>;

const format = (reservations: Reservations): string =>
  [...reservations]
    .sort(([a], [b]) => compareText(a, b))
    .map(([address, { vmid, by, value }]) => `${address} ${vmid} ${by}:${value}\n`)
    .join("");

/** Rewrites the file as Proxmox does: whole, under its lock, which Proxmox waits for only 2 s. */
async function update(files: Files, change: (reservations: Reservations) => void): Promise<Reservations> {
  const attempt = (): [Reservations, boolean] => {
    const reservations = readReservations(files);
    const before = format(reservations);
    change(reservations);
    return [reservations, format(reservations) !== before];
  };
  const [unlocked, differs] = attempt();
  if (!differs) return unlocked;

  files.makeFolder(RUN);
  const taken = new Failure("failed", `Proxmox has not released ${files.path(RESERVATIONS)}.lock in 5 s.`);
  const unlock = await lock(files, `${RESERVATIONS}.lock`, { timeoutS: 5, taken });
  try {
    const [reservations] = attempt();
    files.save(RESERVATIONS, format(reservations));
    return reservations;
  } finally {
    unlock();
  }
}

const isOfVm = (files: Files, reservation: PciReservation | undefined): reservation is PciReservation =>
  reservation !== undefined && reservation.vmid !== NO_VM && isInForce(files, reservation);

/** Whether only Proxmox's VMs name a device, and by its address. Proxmox must then be let at it. */
function isHandedToProxmox({ uuid, address }: UsedVf, vms: readonly Vm[]): boolean {
  const naming = vms.filter((vm) => vm.hostdevs.includes(address) || vm.hostdevs.includes(uuid));
  const byAddress = (vm: Vm): boolean => namedByHand(vm).includes(address) && !vm.hostdevs.includes(uuid);
  return naming.length > 0 && naming.every((vm) => vm.kind === "proxmox" && byAddress(vm));
}

/** Proxmox takes the first free alternative of a mapping. These come before a starting VM's own VFs in one of ours. */
function vfsAhead(files: Files, own: readonly string[]): string[] {
  if (own.length === 0) return [];
  const ahead = [...loadMappings(files)].flatMap(([id, entries]) => {
    const alternatives = isOurMapping(id)
      ? entries.flatMap(({ ids }) => ids.flatMap((each) => functionsOf(files, each)))
      : [];
    return alternatives.slice(0, alternatives.findLastIndex((address) => own.includes(address)) + 1);
  });
  return ahead.filter((address) => !own.includes(address));
}

/**
 * Proxmox destroys whatever is on a VF that it picks, so ours are reserved, and with them those that a starting VM
 * must pass over. Returns the VFs that Proxmox's own VMs have reserved.
 */
export async function keepOff(files: Files, { ours, vms, starting }: VfUse): Promise<string[]> {
  if (!hasProxmox(files)) return [];
  const used = ours().filter((vf) => !isHandedToProxmox(vf, vms));
  const reservations = await update(files, (all) => {
    const ofStartingVms = [...all].filter(
      ([, held]) => held.by === "time" && isInForce(files, held) && starting.includes(refOf(held.vmid, null).id),
    );
    const wanted = new Map<string, PciReservation>([
      ...ofStartingVms.flatMap(([own, { value }]) =>
        vfsAhead(files, [own]).map((address) => [address, { ...OURS, value }] as const),
      ),
      ...used.map(({ address }) => [address, OURS] as const),
    ]);
    for (const [address, { vmid }] of all) if (vmid === NO_VM) all.delete(address);
    for (const [address, reservation] of wanted) if (!isOfVm(files, all.get(address))) all.set(address, reservation);
  });
  return [...reservations].flatMap(([address, reservation]) => (isOfVm(files, reservation) ? address : []));
}

/** Reserves a starting VM's VFs for it, and the free ones before them for no VM, so that Proxmox picks as we did. */
export async function reserveForStart(
  files: Files,
  vmid: string,
  own: readonly string[],
  vms: () => readonly Vm[],
): Promise<void> {
  const until = Math.ceil(Date.now() / 1000) + START_RESERVATION_S;
  const skip = vfsAhead(files, own);
  // Proxmox would refuse a VF that is reserved for no VM even to the one that names it.
  const vmidByAddress = new Map(
    (skip.length > 0 ? vms() : []).flatMap((vm) => namedByHand(vm).map((address) => [address, localIdOf(vm)] as const)),
  );
  await update(files, (all) => {
    for (const address of own) {
      const held = all.get(address);
      if (isOfVm(files, held) && held.vmid !== vmid)
        throw new Failure("inUse", `Proxmox has reserved ${address} for VM ${held.vmid}.`);
      all.set(address, { vmid, by: "time", value: until });
    }
    for (const address of skip) {
      const held = all.get(address);
      // A start of this VM that failed may have left it another VF.
      const lasts = held?.vmid === NO_VM ? held.value >= until : isOfVm(files, held) && held.vmid !== vmid;
      const namedBy = vmidByAddress.get(address) ?? vmid;
      if (!lasts) all.set(address, { vmid: namedBy === vmid ? NO_VM : namedBy, by: "time", value: until });
    }
  });
}

/** For a VM that has stopped. Proxmox ends only the reservations of a start that got as far as its devices. */
export async function releaseStartReservations(files: Files, vmid: string): Promise<void> {
  await update(files, (all) => {
    for (const [address, held] of all) if (held.vmid === vmid && held.by === "time") all.delete(address);
  });
}
