import type { Files } from "../../../host/files";
import type { Host } from "../../../host/host";
import type { Image } from "../../../host/image";
import type { Config } from "../../../model/config";
import type { CdiMount, ContainerEdits } from "../../../model/container-edits";
import type { IsolationSupport } from "../../../model/slice";
import type { Slice, SlicedGpu } from "../notes";

/** A container that is about to start on a slice. Its mounts are made already, so their sources must not be replaced. */
export interface ContainerStart {
  /** The cgroups that are its alone, from its leaf upward. */
  readonly cgroups: readonly string[];
  /** The slices of the same GPU that it has been admitted to. */
  readonly siblings: readonly Slice[];
  /** The slice has been used before, so something may have been left behind. */
  readonly wasUsed?: boolean;
  /** Its program runs already, as after a restore that called no hook, so nothing of its own may be cleared. */
  readonly isRunning?: boolean;
  /** A plain process has none. */
  readonly image?: Image;
}

/** What a slice's processes share on the host. */
export interface SlicePaths {
  /** The folders, root's and closed, that a user must be let through to reach the others. */
  readonly gates?: readonly string[];
  /** HAMi-core's file. */
  readonly cache?: string;
  /** The folder with the sockets of MPS. */
  readonly pipes?: string;
  /** What its daemon of MPS has as /dev/shm. */
  readonly sharedMemory?: string;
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
  /** Why those edits would not hold a container of this image; null if they would. */
  imageProblem?(image: Image): string | null;
  /** Clears what the last container left, and sets or checks the limit. If it fails, the container does not start. */
  admit?(host: Host, gpu: SlicedGpu, slice: Slice, admission: ContainerStart): Promise<void>;
  paths?(files: Files, gpu: SlicedGpu, slice: Slice): SlicePaths;
  /** By files alone: whether a program that the slice rests on has ended. `setUp` brings it back. */
  isDown?(files: Files, gpu: SlicedGpu, slice: Slice): boolean;
}

export const bindMount = (files: Files, source: string, containerPath: string, mode: "ro" | "rw"): CdiMount => ({
  hostPath: files.path(source),
  containerPath,
  options: [mode, "nosuid", "nodev", "bind"],
});
