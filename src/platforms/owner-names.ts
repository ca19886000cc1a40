import { localIdOf, type Owner, platformNameOf } from "../model/owner";
import { sameName } from "../model/text";
import { isHypervisor } from ".";

// How an operator names an owner, and what a message calls one.

/** By its name, and a VM also by its libvirt UUID or its VMID, in either case. */
export const isCalled = (owner: Pick<Owner, "name" | "id">, typed: string): boolean =>
  sameName(owner.name, typed) || (isHypervisor(platformNameOf(owner)) && sameName(localIdOf(owner), typed));

const NOUNS: Readonly<Record<string, string>> = {
  container: "container",
  process: "process",
  kubernetes: "pod",
};

/** What runs on a device. Every other kind is a hypervisor's or a VMM's. */
export const nounOf = ({ kind }: Pick<Owner, "kind">): string => NOUNS[kind] ?? "VM";
