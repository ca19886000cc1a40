import type { ContainerState } from "../host/containers";
import type { Files } from "../host/files";
import type { ProcessInfo } from "../host/processes";
import type { StoredClaim } from "../model/claim";
import type { Device, LiveDevice, Moment } from "../model/device";
import type { Owner, OwnerKind } from "../model/owner";
import type { DeviceEdit, Run, Vm, VmInventory, VmRef } from "../model/vm";

/** What a platform goes by to say who has which device. */
export interface Scene {
  readonly files: Files;
  /** Those of all hypervisors. */
  readonly inventory: VmInventory;
  readonly now: Moment;
}

/** What a platform asks of vgpuctl when it calls its hook. */
export type HookCall =
  | {
      readonly wants: "prepare";
      readonly vm: Vm;
      /** The pid of the process that starts the VM, where no hook follows a start that fails. */
      readonly starter: number | null;
      /** Has the hypervisor take the devices that were prepared. It returns what the hook is to print. */
      handOver(this: void, devices: readonly Device[]): Promise<string | void>;
    }
  | {
      readonly wants: "unprepare";
      readonly vm: Vm;
      readonly migrated: boolean;
      /** Undoes `handOver`. */
      handBack(this: void): Promise<void>;
    }
  /** A guest is about to come back. `rewritten` gives the definition that the hypervisor is to start it with. */
  | {
      readonly wants: "admit";
      readonly vm: Vm;
      readonly from: "host" | "file";
      rewritten(this: void, edit: DeviceEdit, run: Run): string;
    }
  | {
      readonly wants: "prepare-slice";
      readonly uuid: string;
      readonly digest: string;
      readonly container: ContainerState;
    }
  /** A system container is about to start. `starter` is as for a VM. */
  | { readonly wants: "prepare-container"; readonly container: VmRef; readonly starter: number | null }
  /** Something has started or stopped, which the next look at the host shows. */
  | { readonly wants: "sync" };

/** The command `vgpuctl hook NAME`. */
export interface Hook {
  readonly name: string;
  readonly summary: string;
  readonly positionals: Readonly<
    Record<string, { readonly arity: "one" | "optional" | "any"; readonly describe: string }>
  >;
  readonly example: readonly [command: string, meaning: string];
  /** Its platform may be a user's own, and then the daemon answers the call. */
  readonly mayBeRootless?: true;
  /** Reads the call from the positionals' words, standard input and the platform's files. Null asks for nothing. */
  translate(files: Files, words: readonly string[]): HookCall | null;
}

/** Whoever takes devices. */
export interface Platform {
  /** Its owners' ids start with this. */
  readonly kind: OwnerKind;
  readonly hook: Hook | null;
  /** Who has a device of the kernel's open. `holders` are the processes that do. */
  holding(device: LiveDevice, holders: readonly ProcessInfo[], scene: Scene): Owner[];
  /** Whether a lease that one of its owners took in this boot still protects its device. */
  leaseStands(lease: StoredClaim, scene: Scene): boolean;
}
