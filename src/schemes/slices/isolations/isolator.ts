import type { Files } from "../../../host/files";
import type { Host } from "../../../host/host";
import type { Config } from "../../../model/config";
import type { CdiMount, ContainerEdits } from "../../../model/container-edits";
import type { IsolationSupport } from "../../../model/slice";
import type { Slice, SlicedGpu } from "../notes";

/** A container that is about to start on a slice. Its mounts are made already, so their sources must not be replaced. */
export interface ContainerStart {
  /** The cgroups that are its alone, from its leaf upward. */
  readonly cgroups: readonly string[];
  /** The slices of the same GPU that it has been admitted to. */
  readonly itsOthers: readonly Slice[];
  /** All the other slices of the GPU. */
  readonly neighbours: readonly Slice[];
}

/** One way to hold a container to its slice. `others` are the GPU's other slices, of any isolation. */
export interface Isolator {
  /** By files alone. Only `mig` is asked about a GPU that is in MIG mode. */
  support(files: Files, config: Config, gpu: SlicedGpu): IsolationSupport;
  /** Returns the slice, if there is more to note of it. */
  setUp?(host: Host, gpu: SlicedGpu, slice: Slice, others: readonly Slice[]): Promise<Slice | void>;
  /** Undoes as much of `setUp` as was done. */
  tearDown?(host: Host, gpu: SlicedGpu, slice: Slice, others: readonly Slice[]): Promise<void>;
  /** What a container needs beside the GPU's node. */
  edits(files: Files, gpu: SlicedGpu, slice: Slice): ContainerEdits;
  /** Clears what the last container left, and sets or checks the limit. If it fails, the container does not start. */
  admit?(host: Host, gpu: SlicedGpu, slice: Slice, admission: ContainerStart): Promise<void>;
  /** For an isolation that rests on a running program. `slices` are those of the GPU that have this isolation. */
  readonly daemon?: {
    isDown(this: void, files: Files, gpu: SlicedGpu, slices: readonly Slice[]): boolean;
    restart(this: void, host: Host, gpu: SlicedGpu, slices: readonly Slice[]): Promise<void>;
  };
}

/** Where a container finds the sockets of its MPS daemon. */
export const MPS_PIPES_INSIDE = "/run/nvidia-mps";

export const bindMount = (files: Files, source: string, containerPath: string, mode: "ro" | "rw"): CdiMount => ({
  hostPath: files.path(source),
  containerPath,
  options: [mode, "nosuid", "nodev", "bind"],
});
