import { kernelError } from "../host/host";
import { present, sum } from "../model/collections";
import type { Card } from "./card";
import type { SimType } from "./cards";

const BUS = "/sys/bus/mdev/devices";
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

interface Instance {
  readonly uuid: string;
  readonly parent: string;
  readonly type: SimType;
}

/** How many more of a type a card would take, by the vendors' rules. It shares no code with the planner. */
export function available({ model: { mix } }: Card, present: readonly SimType[], type: SimType): number {
  if (typeof mix === "number") return Math.floor((mix - sum(present, ({ size }) => size)) / type.size);
  const fits = present.every((other) => (mix === "same-type" ? other === type : other.size === type.size));
  return fits ? Math.max(0, type.max - present.length) : 0;
}

/** The mdev core and a vendor's driver. All their state is in the tree, so every process sees the same kernel. */
export class MdevDriver {
  constructor(private readonly card: Card) {}

  register(parent: string): void {
    const { card } = this;
    for (const { id, name, description } of card.model.types) {
      const folder = this.typeFolder(parent, id);
      card.tree.putAll(folder, { name, description, device_api: "vfio-pci", create: "" });
      card.tree.putAll(`${folder}/devices`, {});
      card.tree.putAll(folder, { available_instances: this.shown([], parent, present(this.type(id))) });
    }
    card.tree.putAll(BUS, {});
    card.tree.symlink(`/sys/class/mdev_bus/${parent}`, card.folder(parent));
  }

  /** Takes the parent's devices with it. */
  unregister(parent: string): void {
    for (const instance of this.instances().filter((other) => other.parent === parent))
      this.erase(parent, instance.uuid);
    this.card.tree.erase(`/sys/class/mdev_bus/${parent}`);
    this.card.tree.erase(`${this.card.folder(parent)}/mdev_supported_types`);
  }

  create(parent: string, typeId: string, text: string, newGroup: () => number): void {
    const { card } = this;
    const { tree } = card;
    const uuid = text.replace(/\n$/, "").toLowerCase();
    if (!UUID.test(uuid)) throw kernelError("EINVAL");
    if (tree.exists(`${BUS}/${uuid}`)) throw kernelError("EEXIST");
    const type = present(this.type(typeId));
    const before = this.instances();
    if (this.shown(before, parent, type) === 0) throw kernelError(card.model.refusal);

    const folder = `${card.folder(parent)}/${uuid}`;
    const group = newGroup();
    tree.putAll(folder, { remove: "" });
    if (card.model.driver === "nvidia") tree.putAll(`${folder}/nvidia`, { vgpu_params: "" });
    tree.symlink(`${folder}/iommu_group`, `/sys/kernel/iommu_groups/${group}`);
    tree.symlink(`/sys/kernel/iommu_groups/${group}/devices/${uuid}`, folder);
    tree.put(`/dev/vfio/${group}`, "");
    tree.symlink(`${folder}/mdev_type`, this.typeFolder(parent, typeId));
    tree.symlink(`${this.typeFolder(parent, typeId)}/devices/${uuid}`, folder);
    // The device exists from here on.
    tree.symlink(`${BUS}/${uuid}`, folder);
    this.publish(before, [...before, { uuid, parent, type }]);
  }

  remove(parent: string, uuid: string): void {
    const before = this.instances();
    this.erase(parent, uuid);
    this.publish(
      before,
      before.filter((instance) => instance.uuid !== uuid),
    );
  }

  /** A real kernel finishes a write whose caller is killed; this one is killed with it, and tidies up afterwards. */
  repair(): void {
    for (const parent of this.parents()) {
      const folder = this.card.folder(parent);
      for (const uuid of this.card.tree.list(folder).filter((name) => UUID.test(name))) {
        if (this.card.tree.resolve(`${BUS}/${uuid}`) !== `${folder}/${uuid}`) this.erase(parent, uuid, false);
      }
    }
    this.publish(null, this.instances());
  }

  private erase(parent: string, uuid: string, onBus = true): void {
    const { tree } = this.card;
    const folder = `${this.card.folder(parent)}/${uuid}`;
    if (onBus) tree.erase(`${BUS}/${uuid}`);
    const group = tree.linkName(`${folder}/iommu_group`);
    const type = tree.linkName(`${folder}/mdev_type`);
    if (group !== null)
      for (const file of [`/dev/vfio/${group}`, `/sys/kernel/iommu_groups/${group}`]) tree.erase(file);
    if (type !== null) tree.erase(`${this.typeFolder(parent, type)}/devices/${uuid}`);
    tree.erase(folder);
  }

  private parents(): string[] {
    const all = this.card.model.scheme === "mdev" ? [this.card.address] : this.card.vfAddresses();
    return all.filter((parent) => this.card.tree.exists(`/sys/class/mdev_bus/${parent}`));
  }

  private instances(): Instance[] {
    const { tree } = this.card;
    return this.parents().flatMap((parent) =>
      tree.list(this.card.folder(parent)).flatMap((uuid) => {
        const type = UUID.test(uuid) && this.type(tree.linkName(`${this.card.folder(parent)}/${uuid}/mdev_type`));
        return type ? { uuid, parent, type } : [];
      }),
    );
  }

  /** A VF holds one device, and shows only whether it could take one. */
  private shown(instances: readonly Instance[], parent: string, type: SimType): number {
    const left = available(
      this.card,
      instances.map((instance) => instance.type),
      type,
    );
    if (parent === this.card.address) return left;
    return Number(left > 0 && !instances.some((instance) => instance.parent === parent));
  }

  private publish(before: readonly Instance[] | null, after: readonly Instance[]): void {
    for (const parent of this.parents()) {
      for (const type of this.card.model.types) {
        const now = this.shown(after, parent, type);
        if (before && now === this.shown(before, parent, type)) continue;
        this.card.tree.update(`${this.typeFolder(parent, type.id)}/available_instances`, now);
      }
    }
  }

  private type(id: string | null): SimType | undefined {
    return this.card.model.types.find((type) => type.id === id);
  }

  private typeFolder(parent: string, id: string): string {
    return `${this.card.folder(parent)}/mdev_supported_types/${id}`;
  }
}
