import type { Host } from "../host/host";
import { refOfVm, type VmRef } from "../model/vm";
import { BootState, type EntryKind } from "./boot-state";

const subjectOf = ({ id }: Pick<VmRef, "id">): string => encodeURIComponent(id);

/** A kind of entry in the boot state, of which each VM has at most one. `home` is `LASTING` for one that outlasts a boot. */
export class VmEntries<Value extends { readonly vm: VmRef }> {
  constructor(
    private readonly kind: EntryKind<Value>,
    private readonly home?: string,
  ) {}

  all(host: Host): Value[] {
    return BootState.of(host, this.home).all(this.kind);
  }

  read(host: Host, vm: Pick<VmRef, "id">): Value | null {
    return BootState.of(host, this.home).read(this.kind, subjectOf(vm));
  }

  write(host: Host, value: Value): void {
    BootState.of(host, this.home).write(this.kind, subjectOf(value.vm), { ...value, vm: refOfVm(value.vm) });
  }

  remove(host: Host, vm: VmRef): void {
    BootState.of(host, this.home).remove(this.kind, subjectOf(vm));
  }
}
