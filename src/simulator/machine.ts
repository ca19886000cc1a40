import fs from "node:fs";
import os from "node:os";
import { PATHS, kernelError } from "../host/host";
import { groupBy, present } from "../model/collections";
import { Card } from "./card";
import type { Slot } from "./cards";
import { Guests } from "./guests";
import { MdevDriver } from "./mdev-driver";
import { Tree } from "./tree";

/** Names the card of a write that is under way. */
const WRITING = "/sys/kernel/simulator-writing";
/** The lab's driver takes its faults in the same files. */
const FAULTS = "/sys/module/simgpu/parameters";

/** A simulated host: its cards, their drivers and the kernel between them. */
export class Machine {
  readonly guests: Guests;
  private cards: Card[];
  private lastGroup = 99;

  private constructor(readonly tree: Tree) {
    const slots = JSON.parse(present(tree.text(PATHS.demoMarker))) as Slot[];
    this.cards = slots.map((slot) => new Card(tree, slot));
    this.guests = new Guests(tree);
  }

  static open(root: string): Machine {
    return new Machine(new Tree(fs.realpathSync(root)));
  }

  /** A booted host with its VFs on, and no profiles. */
  static build(root: string, slots: readonly Slot[]): Machine {
    fs.mkdirSync(root, { recursive: true });
    const tree = new Tree(fs.realpathSync(root));
    tree.putAll(PATHS.profiles, {});
    tree.put(PATHS.demoMarker, "[]");
    const machine = new Machine(tree);
    machine.boot(slots);
    for (const card of machine.cards)
      if (card.model.scheme !== "mdev") machine.setVfs(card.address, card.model.totalVfs);
    return machine;
  }

  /** Cuts the power and starts again, with VFs off, and perhaps with other cards or with drivers yet to load. */
  boot(slots: readonly Slot[] = this.cards.map(({ slot }) => slot), drivers = true): void {
    const { tree } = this;
    for (const folder of ["/sys", "/proc", "/dev", "/run"]) tree.erase(folder);
    tree.put(PATHS.demoMarker, JSON.stringify(slots, null, 2));
    tree.putAll("/proc/sys/kernel/random", { boot_id: crypto.randomUUID() });
    tree.putAll(FAULTS, { create_failures: 0, create_errno: os.constants.errno.EIO, create_delay_ms: 0 });
    for (const folder of ["/sys/class/iommu/dmar0", "/sys/module/vfio_iommu_type1"]) tree.putAll(folder, {});
    tree.put("/dev/vfio/vfio", "");
    this.cards = slots.map((slot) => new Card(tree, slot));
    const ids = [
      ...groupBy(
        this.cards.flatMap(({ model }) => model.pci ?? []),
        ({ vendor }) => vendor,
      ),
    ];
    const lines = ids.flatMap(([vendor, cards]) => [
      `${vendor}  Vendor`,
      ...new Set(cards.map((c) => `\t${c.device}  ${c.name}`)),
    ]);
    tree.put("/usr/share/hwdata/pci.ids", `# The simulated cards\n${lines.join("\n")}\n`);
    for (const card of this.cards) card.addFunction(card.address);
    if (drivers) this.loadDrivers();
  }

  loadDrivers(): void {
    for (const card of this.cards) {
      card.bind(card.address, card.model.driver);
      if (card.model.scheme === "mdev") new MdevDriver(card).register(card.address);
    }
    this.uevent();
  }

  unloadDrivers(): void {
    for (const card of this.cards) {
      if (card.model.scheme === "mdev") new MdevDriver(card).unregister(card.address);
      else this.setVfs(card.address, 0);
      card.bind(card.address, null);
    }
  }

  /** Switching VFs off destroys their devices without a word, as the kernel does. */
  setVfs(address: string, count: number): void {
    const card = this.cardOf(address);
    const driver = new MdevDriver(card);
    for (const [index, vf] of card.vfAddresses().entries()) {
      driver.unregister(vf);
      card.removeFunction(vf);
      this.tree.erase(`${card.folder()}/virtfn${index}`);
    }
    this.tree.putAll(card.folder(), { sriov_numvfs: count });
    for (const [index, vf] of card.vfAddresses().entries()) {
      card.addFunction(vf);
      card.bind(vf, card.model.driver);
      this.tree.symlink(`${card.folder()}/virtfn${index}`, card.folder(vf));
      driver.register(vf);
    }
    this.uevent();
  }

  /** What our udev rules do. */
  private uevent(): void {
    if (this.tree.exists(PATHS.runFolder)) this.tree.put(PATHS.wake, "");
  }

  /** Takes a write to sysfs, and answers as the drivers do. */
  write(file: string, text: string): void {
    const { tree } = this;
    const target = tree.resolve(file);
    if (target === null) throw kernelError("ENOENT");
    const [, parent, rest] = /^\/sys\/devices\/(?:pci[^/]+|virtual\/[^/]+)\/([^/]+)\/(.+)$/.exec(target) ?? [];
    if (parent === undefined || rest === undefined) throw kernelError("EACCES");
    const card = this.cardOf(parent);
    const [first = "", second = "", third] = rest.split("/");
    const held = (): boolean =>
      this.guests.holds(`/dev/vfio/${tree.linkName(`${card.folder(parent)}/${first}/iommu_group`)}`);
    tree.put(WRITING, card.address);
    try {
      if (first === "mdev_supported_types" && third === "create") {
        this.injectFault();
        new MdevDriver(card).create(parent, second, text, () => this.newGroup());
      } else if (second === "remove") {
        // A real kernel would hang here, and take the device from its VM for good.
        if (held()) throw new Error(`the simulated kernel was made to remove ${first} from under a VM`);
        new MdevDriver(card).remove(parent, first);
      } else if (third === "vgpu_params") {
        if (held()) throw kernelError("EPERM");
        if (text.length > 128) throw kernelError("E2BIG");
        tree.put(target, `${text.slice(0, -1)}\n`);
      } else {
        throw kernelError("EACCES");
      }
    } finally {
      tree.erase(WRITING);
    }
  }

  /** Completes what a killed writer left half done. Call under the lock. */
  repair(): void {
    const address = this.tree.text(WRITING);
    if (address) new MdevDriver(this.cardOf(address)).repair();
    this.tree.erase(WRITING);
  }

  fault(name: "create_failures" | "create_errno" | "create_delay_ms" | "sriov_failures"): number {
    return Number(this.tree.text(`${FAULTS}/${name}`));
  }

  /** Uses up one of the failures that were asked for. */
  failsNow(name: "create_failures" | "sriov_failures"): boolean {
    const failures = this.fault(name);
    if (failures > 0) this.tree.putAll(FAULTS, { [name]: failures - 1 });
    return failures > 0;
  }

  private injectFault(): void {
    if (!this.failsNow("create_failures")) return;
    const errno = this.fault("create_errno");
    throw kernelError(Object.entries(os.constants.errno).find(([, number]) => number === errno)?.[0] ?? "EIO");
  }

  /** Numbers are reused, as the kernel's are. */
  private newGroup(): number {
    do this.lastGroup++;
    while (this.tree.exists(`/sys/kernel/iommu_groups/${this.lastGroup}`));
    return this.lastGroup;
  }

  cardOf(address: string): Card {
    const sameBus = (card: Card): boolean =>
      card.model.pci !== null && card.address.slice(0, 8) === address.slice(0, 8);
    const card = this.cards.find((other) => other.address === address) ?? this.cards.find(sameBus);
    if (!card) throw kernelError("ENODEV");
    return card;
  }
}
