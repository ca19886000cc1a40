import path from "node:path";
import { formatPciAddress } from "../model/address";
import { present } from "../model/collections";
import { type Model, MODELS, type Slot } from "./cards";
import type { Tree } from "./tree";

/** A card of the simulated host, as its PCI functions appear in sysfs. */
export class Card {
  readonly model: Model;
  readonly address: string;

  constructor(
    readonly tree: Tree,
    readonly slot: Slot,
  ) {
    const model = present(MODELS[slot.model])();
    const mix = slot.mix ?? model.mix;
    this.model = { ...model, mix, types: model.types.filter(({ size }) => typeof mix !== "number" || size <= mix) };
    this.address = slot.address;
  }

  folder(address = this.address): string {
    return this.model.pci
      ? `/sys/devices/pci${this.address.slice(0, 7)}/${address}`
      : `/sys/devices/virtual/${address}/${address}`;
  }

  /** VFs start at function 4, and spill into the following slots. */
  vfAddresses(count = Number(this.tree.text(`${this.folder()}/sriov_numvfs`))): string[] {
    const bus = parseInt(this.address.slice(5, 7), 16);
    return Array.from({ length: count }, (_, index) => formatPciAddress(0, bus, (index + 4) >> 3, (index + 4) & 7));
  }

  addFunction(address: string): void {
    const { pci, totalVfs } = this.model;
    const folder = this.folder(address);
    this.tree.putAll(folder, {});
    if (!pci) return;
    const ids = { vendor: `0x${pci.vendor}`, device: `0x${pci.device}`, class: `0x${pci.class}` };
    this.tree.putAll(folder, { ...ids, numa_node: this.slot.numa });
    if (address === this.address && totalVfs > 0)
      this.tree.putAll(folder, { sriov_totalvfs: totalVfs, sriov_numvfs: 0 });
    if (address !== this.address) this.tree.symlink(`${folder}/physfn`, this.folder());
    this.tree.symlink(`/sys/bus/pci/devices/${address}`, folder);
  }

  removeFunction(address: string): void {
    this.tree.erase(`/sys/bus/pci/devices/${address}`);
    this.tree.erase(address === this.address ? path.dirname(this.folder()) : this.folder(address));
  }

  bind(address: string, driver: string | null): void {
    if (!this.model.pci) return;
    if (driver === null) return this.tree.erase(`${this.folder(address)}/driver`);
    this.tree.putAll(`/sys/bus/pci/drivers/${driver}`, {});
    this.tree.symlink(`${this.folder(address)}/driver`, `/sys/bus/pci/drivers/${driver}`);
  }
}
