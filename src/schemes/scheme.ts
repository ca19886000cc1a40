import type { Files } from "../host/files";
import type { Host, Kernel } from "../host/host";
import type { Pci } from "../host/pci";
import type { Config } from "../model/config";
import type { DeviceRecord, Handle, LiveDevice } from "../model/device";
import type { DormantGpu, Gpu, GpuFacts, SchemeName, VgpuType } from "../model/gpu";

export interface Survey {
  readonly files: Files;
  readonly pci: Pci;
  readonly config: Config;
  /** Where the kernel has no UUIDs, the records say which device a VF is. */
  readonly records: readonly DeviceRecord[];
  readonly facts: ReadonlyMap<string, GpuFacts>;
}

export interface Found {
  readonly gpus: readonly Gpu[];
  readonly dormant: readonly DormantGpu[];
  readonly devices: readonly LiveDevice[];
  /** What to remember for a time when the kernel will not show it, by GPU. */
  readonly facts: ReadonlyMap<string, GpuFacts>;
}

/** What a scheme may use to change the host. */
export interface Tools {
  readonly host: Host;
  readonly kernel: Kernel;
}

export interface Place {
  readonly gpu: Gpu;
  readonly type: VgpuType;
  /** A VF, or the GPU itself. */
  readonly parent: string;
}

/** One way of splitting a GPU. */
export interface Scheme {
  readonly names: readonly SchemeName[];
  /** Finds this scheme's GPUs, other than those that an earlier scheme has `taken`. Starts no program. */
  discover(survey: Survey, taken: ReadonlySet<string>): Found;
  /** Leaves nothing behind if it fails. */
  create(tools: Tools, uuid: string, place: Place): Promise<LiveDevice>;
  /** Fails with the code `HELD`, having changed nothing, if a VM has the device open. */
  remove(tools: Tools, device: LiveDevice): Promise<void>;
  handle(files: Files, uuid: string, parent: string | null): Handle;
}
