import fs from "node:fs";
import os from "node:os";
import { kernelError, PATHS } from "../host/host";
import { ownProcess } from "../host/processes";
import { isPciAddress } from "../model/address";
import { present } from "../model/collections";
import { freeOffsets, type Instance, openInstances } from "./capacity";
import { Card } from "./card";
import type { InstalledCard } from "./card-list";
import { writeCatalogues } from "./catalogues";
import { Guests } from "./guests";
import { MdevDriver } from "./mdev-driver";
import { NvidiaCore } from "./nvidia-core";
import { Tree } from "./tree";
import { VendorDriver } from "./vendor-driver";
import { installVirsh } from "./virsh-script";

/** A file here names the card of each write that is under way, by the process that makes it. */
const WRITES = "/sys/kernel/simulator";
const WRITING = `${WRITES}/${process.pid}.simulator-writing`;
/** The lab's driver takes its faults in the same files. */
const FAULTS = "/sys/module/simgpu/parameters";

export const FABRIC_CONFIG = "/usr/share/nvidia/nvswitch/fabricmanager.cfg";

type InjectedFailure = "resume_failures" | "create_failures" | "sriov_failures" | "smi_failures" | "probe_failures";

/** A simulated host: its cards, their drivers and the kernel between them. */
export class Machine {
  readonly guests: Guests;
  cards: readonly Card[];

  private constructor(readonly tree: Tree) {
    const slots = JSON.parse(present(tree.text(PATHS.demoMarker))) as InstalledCard[];
    this.cards = slots.map((slot) => new Card(tree, slot));
    this.guests = new Guests(tree);
  }

  static open(root: string): Machine {
    return new Machine(new Tree(fs.realpathSync(root)));
  }

  /** A booted host with its VFs on, and no profiles. */
  static build(root: string, slots: readonly InstalledCard[]): Machine {
    fs.mkdirSync(root, { recursive: true });
    const tree = new Tree(fs.realpathSync(root));
    tree.putAll(PATHS.profiles, {});
    tree.put(PATHS.demoMarker, "[]");
    installVirsh(tree);
    const machine = new Machine(tree);
    machine.boot(slots);
    const migCards = machine.cards.filter(({ slot }) => slot.model === "A100-MIG");
    for (const card of migCards) card.state = { ...card.state, mig: true };
    if (migCards.length > 0)
      tree.put(
        PATHS.config,
        `gpus:\n${migCards.map(({ address }) => `  - { match: "${address}", mig: true }\n`).join("")}`,
      );
    if (slots.some(({ module }) => module)) tree.put(FABRIC_CONFIG, "FABRIC_MODE=1\n");
    for (const { address, model } of machine.cards)
      if (model.scheme !== "mdev" && model.totalVfs > 0) machine.setVfs(address, model.totalVfs);
    return machine;
  }

  /** Cuts the power and starts again, with VFs and modes off, and perhaps with other cards or with drivers yet to load. */
  boot(slots: readonly InstalledCard[] = this.cards.map(({ slot }) => slot), drivers = true): void {
    const { tree } = this;
    for (const folder of ["/sys", "/proc", "/dev", "/run"]) tree.erase(folder);
    tree.put(PATHS.demoMarker, JSON.stringify(slots, null, 2));
    tree.putAll("/proc/sys/kernel/random", { boot_id: crypto.randomUUID() });
    tree.putAll(FAULTS, { create_failures: 0, create_errno: os.constants.errno.EIO, create_delay_ms: 0 });
    for (const folder of ["/sys/class/iommu/dmar0", "/sys/module/vfio_iommu_type1", "/sys/bus/pci/drivers/vfio-pci"])
      tree.putAll(folder, {});
    tree.putAll("/run", {});
    for (const file of ["/dev/vfio/vfio", "/sys/bus/pci/drivers_probe"]) tree.put(file, "");
    this.cards = slots.map((slot) => new Card(tree, slot));
    writeCatalogues(
      tree,
      this.cards.map(({ model }) => model),
    );
    for (const card of this.cards) for (const address of [card.address, ...card.audio]) card.addFunction(address);
    if (drivers) this.loadDrivers();
  }

  loadDrivers(): void {
    for (const card of this.cards) for (const address of [card.address, ...card.audio]) this.probe(card, address);
    this.uevent();
  }

  unloadDrivers(): void {
    for (const card of this.cards) this.unbind(card, card.address);
  }

  /** Switching VFs off destroys their devices silently, as the kernel does. Either way it wipes NVIDIA's state. */
  setVfs(address: string, count: number): void {
    const card = this.cardOf(address);
    if (card.vfAddresses().length === count) return;
    for (const [index, vf] of card.vfAddresses().entries()) {
      this.unbind(card, vf);
      card.removeVf(vf);
      this.tree.erase(`${card.folder()}/virtfn${index}`);
    }
    card.state = { mig: card.state.mig, mixed: false, instances: [] };
    this.tree.putAll(card.folder(), { sriov_numvfs: count });
    for (const [index, vf] of card.vfAddresses().entries()) {
      card.addFunction(vf);
      this.tree.symlink(`${card.folder()}/virtfn${index}`, card.folder(vf));
      this.probe(card, vf);
    }
    if (card.model.scheme === "sriov-mdev") this.refresh(card);
    card.shareMemory(count);
    this.uevent();
  }

  /** The vGPUs on a card. */
  instances(card: Card): Instance[] {
    return this.vgpuDriver(card)?.instances() ?? [];
  }

  nvidiaCore(card: Card): NvidiaCore {
    return new NvidiaCore(this, card);
  }

  /** Makes a card's files follow from its state, as after nvidia-smi or a write that was cut short. */
  refresh(card: Card): void {
    this.vgpuDriver(card)?.repair();
  }

  /** Takes a write to sysfs, and answers as the drivers do. */
  write(file: string, text: string): void {
    const { tree } = this;
    if (!tree.exists(file)) throw kernelError("ENOENT");
    // VFs share their folders of types, so the link to one is not followed.
    const [parent = "", inTypes = ""] = file.split(/(?=\/mdev_supported_types\/)/);
    const target = `${tree.resolve(parent)}${inTypes}`;
    const parts = target.split("/");
    if (target.endsWith("/unbindLock")) return this.nvidiaCore(this.cardOf(present(parts.at(-2)))).writeLock(text);
    const ofBus = target.startsWith("/sys/bus/pci/");
    const at = parts[3] === "virtual" ? 5 : parts.findLastIndex(isPciAddress);
    const address = ofBus ? text.trim() : (parts[at] ?? "");
    const card = this.cardOf(address);
    tree.put(WRITING, card.address);
    try {
      if (target.endsWith("/drivers_probe")) this.probe(card, address);
      else if (ofBus) this.unbind(card, address, true);
      else this.store(card, address, parts.slice(at + 1), text);
    } finally {
      tree.erase(WRITING);
    }
  }

  /** Completes what killed writers left half done. */
  repair(): void {
    for (const name of this.tree.list(WRITES).filter((file) => !ownProcess(parseInt(file), ""))) {
      const address = this.tree.text(`${WRITES}/${name}`);
      if (address) this.refresh(this.cardOf(address));
      this.tree.erase(`${WRITES}/${name}`);
    }
  }

  fault(name: InjectedFailure | "create_errno" | "create_delay_ms"): number {
    return Number(this.tree.text(`${FAULTS}/${name}`));
  }

  /** The address of the card that has failed in this way. */
  failedCard(how: "lost" | "needs_reset"): string | null {
    return this.tree.text(`${FAULTS}/${how}`);
  }

  /** Uses up one of the failures that were asked for. */
  failsNow(name: InjectedFailure): boolean {
    const failures = this.fault(name);
    if (failures > 0) this.tree.putAll(FAULTS, { [name]: failures - 1 });
    return failures > 0;
  }

  cardOf(address: string): Card {
    const sameBus = (card: Card): boolean =>
      card.model.pci !== null && card.address.slice(0, 8) === address.slice(0, 8);
    const card = this.cards.find((other) => other.address === address) ?? this.cards.find(sameBus);
    if (!card) throw kernelError("ENODEV");
    card.forget();
    return card;
  }

  private store(card: Card, address: string, path: readonly string[], text: string): void {
    const { tree } = this;
    const [first = "", second = ""] = path;
    const name = path.at(-1);
    const file = [card.folder(address), ...path].join("/");
    const isMdev = first.length === 36;
    const held = (): boolean => this.guests.holds(card.vfioNode(address, isMdev ? first : address));
    if (name === "create" || (name === "current_vgpu_type" && text.trim() !== "0")) this.injectFault();
    if (name === "create") new MdevDriver(card).create(address, second, text);
    else if (name === "current_vgpu_type") new VendorDriver(card).write(address, text, held());
    else if (name === "remove" && isMdev) {
      if (held()) throw removalWhileHeld(first);
      new MdevDriver(card).remove(address, first);
    } else if (name === "vgpu_params") {
      if (held()) throw kernelError("EPERM");
      if (text.length > 128) throw kernelError("E2BIG");
      tree.put(file, `${text.slice(0, -1)}\n`);
    } else if (name === "placement_id" || name === "gpu_instance_id") {
      const all = this.instances(card);
      const own = present(all.find((instance) => instance.name === (isMdev ? first : address)));
      const others = all.filter((other) => other !== own);
      const open = name === "placement_id" ? freeOffsets(others, own.type) : openInstances(card, others, own.type);
      if (!open.includes(Number(text))) throw kernelError("EINVAL");
      tree.put(file, text);
      this.refresh(card);
    } else if (name === "driver_override") tree.put(file, `${text.trim() || "(null)"}\n`);
    else if (name === "sriov_drivers_autoprobe") tree.put(file, `${text.trim()}\n`);
    else if (name === "reset") {
      if (held()) throw removalWhileHeld(address);
      tree.put(file, `${Number(tree.text(file)) + 1}\n`);
    } else if (name === "sriov_numvfs") {
      if (card.model.driver !== "i915") throw kernelError(card.model.driver === "gim" ? "ENOENT" : "EPERM");
      if (Number(text) > card.model.totalVfs) throw kernelError("ERANGE");
      if (Number(text) > 0 && ![0, Number(text)].includes(card.vfAddresses().length)) throw kernelError("EBUSY");
      this.setVfs(address, Number(text));
    } else throw kernelError("EACCES");
  }

  private vgpuDriver(card: Card): MdevDriver | VendorDriver | null {
    const { scheme } = card.model;
    return scheme === "vendor-vfio" ? new VendorDriver(card) : scheme.endsWith("mdev") ? new MdevDriver(card) : null;
  }

  private isParent(card: Card, address: string): boolean {
    return (card.model.scheme === "mdev") === (address === card.address);
  }

  private probe(card: Card, address: string): void {
    if (card.driver(address) !== null || this.failsNow("probe_failures")) return;
    const override = this.tree.text(`${card.folder(address)}/driver_override`)?.replace("(null)", "");
    const { driver } = card.model;
    if (override) return card.bind(address, override);
    const isVf = address !== card.address && !card.audio.includes(address);
    if (isVf && (driver === "gim" || this.tree.text(`${card.folder()}/sriov_drivers_autoprobe`) === "0")) return;
    card.bind(address, card.audio.includes(address) ? "snd_hda_intel" : driver);
    if (this.isParent(card, address)) this.vgpuDriver(card)?.register(address);
    if (address !== card.address) return;
    if (driver === "nvidia") this.nvidiaCore(card).probe();
    if (driver === "gim") this.setVfs(address, card.model.totalVfs);
  }

  private unbind(card: Card, address: string, byWrite = false): void {
    if (this.guests.holds(card.vfioNode(address))) throw removalWhileHeld(address);
    if (address === card.address && card.driver(address) === "nvidia") this.nvidiaCore(card).remove(byWrite);
    if (address === card.address) this.setVfs(address, 0);
    if (this.isParent(card, address)) this.vgpuDriver(card)?.unregister(address);
    card.bind(address, null);
  }

  /** What our udev rules do. */
  private uevent(): void {
    if (this.tree.exists(PATHS.runFolder)) this.tree.put(PATHS.wake, "");
  }

  private injectFault(): void {
    if (!this.failsNow("create_failures")) return;
    const errno = this.fault("create_errno");
    throw kernelError(Object.entries(os.constants.errno).find(([, number]) => number === errno)?.[0] ?? "EIO");
  }
}

/** Where a real kernel would hang, and take a device from its VM for good. No code of vgpuctl's catches this. */
function removalWhileHeld(device: string): Error {
  return new Error(`the simulated kernel was made to take ${device} from under a VM`);
}
