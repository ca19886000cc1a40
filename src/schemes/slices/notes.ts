import type { Files } from "../../host/files";
import { now, stillRuns } from "../../host/processes";
import type { Attribute } from "../../model/attribute";
import { present } from "../../model/collections";
import type { LiveDevice } from "../../model/device";
import type { SliceShape } from "../../model/slice";
import { BootState, type EntryKind, LASTING } from "../../state/boot-state";
import type { CommonEdits } from "../../vendors/nvidia/container-toolkit";
import type { CudaGpu, MigInstance, MigProfile } from "../../vendors/nvidia/cuda-gpus";

// The kernel knows nothing of slices, so the boot state says which exist. They last until the next boot, as mdevs do.

/** A program's cached answer. A later failure keeps the old answer, because existing slices depend on it. */
export interface Survey<Answer> {
  /** It changes with whatever the answer depends on. Null in a report, whose answers are final. */
  readonly stamp: string | null;
  readonly answer: Answer | null;
  readonly problem?: string;
}

export interface SlicedGpu extends CudaGpu {
  readonly address: string;
  readonly minor: number;
  /** Both empty outside MIG mode. */
  readonly profiles: readonly MigProfile[];
  readonly instances: readonly MigInstance[];
}

export interface Slice {
  readonly uuid: string;
  readonly shape: SliceShape;
  readonly attributes: readonly Attribute[];
  /** False while it is being made or taken apart. One that a crash leaves so is cleaned up. */
  readonly ready: boolean;
  /** Under MIG: its GPU instance's profile and first slot, and once that is made, what admits a container to it. */
  readonly instance?: {
    readonly profile: number;
    readonly start: number;
    readonly made?: { readonly id: number; readonly uuid: string; readonly nodes: readonly string[] };
  };
}

export interface PlacedSlice {
  readonly gpu: SlicedGpu;
  readonly slice: Slice;
}

/** The container that was last started on a slice. */
export interface Container {
  readonly id: string;
  readonly name: string;
  /** The id of its first process, with which it ends. */
  readonly process: string;
  /** The inode of the folder of MPS that it has mounted. Release 0.2.0 noted none. */
  readonly pipes?: number;
  /** The ids of its processes that had the GPU open when MPS came back, and so may have missed it. */
  readonly strays?: readonly string[];
}

/** By the GPU's address. */
export const GPU_SURVEY: EntryKind<Survey<SlicedGpu>> = { name: "sliced-gpu" };
const EDITS_SURVEY: EntryKind<Survey<CommonEdits>> = { name: "common-edits" };
/** By the GPU's address. */
export const SLICES: EntryKind<readonly Slice[]> = { name: "slices" };
/** On the disk, since a slice's GPU instance, folder and MPS daemon all outlast a loss of the boot state. */
const SLICES_COPY: EntryKind<{ readonly bootId: string; readonly slices: readonly Slice[] }> = { name: "slices-copy" };
/** By the slice's UUID. */
export const CONTAINER: EntryKind<Container> = { name: "container" };
/** From config.yaml, which a scheme is not given when it makes a device. */
const HAMI_LIBRARY: EntryKind<string> = { name: "hami-library" };

const HOST = "host";

/** The entries of the boot state that are about slices. */
export class SliceNotes {
  constructor(
    private readonly files: Files,
    readonly bootState = new BootState(files),
  ) {}

  get edits(): Survey<CommonEdits> | null {
    return this.bootState.read(EDITS_SURVEY, HOST);
  }

  noteEdits(survey: Survey<CommonEdits>): void {
    this.bootState.write(EDITS_SURVEY, HOST, survey);
  }

  get hamiLibrary(): string | null {
    return this.bootState.read(HAMI_LIBRARY, HOST);
  }

  noteHamiLibrary(file: string): void {
    this.bootState.write(HAMI_LIBRARY, HOST, file);
  }

  survey(address: string): Survey<SlicedGpu> | null {
    return this.bootState.read(GPU_SURVEY, address);
  }

  /** For a GPU that has slices, or has been offered for them. */
  gpu(address: string): SlicedGpu {
    return present(this.survey(address)?.answer);
  }

  slicesOn(address: string): readonly Slice[] {
    return this.bootState.read(SLICES, address) ?? [];
  }

  /** For a slice that exists. */
  placed({ gpu, uuid }: Pick<LiveDevice, "gpu" | "uuid">): PlacedSlice {
    return { gpu: this.gpu(gpu), slice: present(this.find(gpu, uuid)) };
  }

  find(address: string, uuid: string): Slice | undefined {
    return this.slicesOn(address).find((slice) => slice.uuid === uuid);
  }

  put(address: string, slice: Slice): void {
    const slices = this.slicesOn(address);
    const index = slices.findIndex(({ uuid }) => uuid === slice.uuid);
    this.save(address, index < 0 ? [...slices, slice] : slices.with(index, slice));
  }

  forget(address: string, uuid: string): void {
    const others = this.slicesOn(address).filter((slice) => slice.uuid !== uuid);
    this.bootState.remove(CONTAINER, uuid);
    this.save(address, others);
  }

  save(address: string, slices: readonly Slice[]): void {
    if (slices.length > 0) this.bootState.write(SLICES, address, slices);
    else this.bootState.remove(SLICES, address);
    const lasting = new BootState(this.files, true, LASTING);
    if (slices.length > 0) lasting.write(SLICES_COPY, address, { bootId: now(this.files).bootId, slices });
    else lasting.remove(SLICES_COPY, address);
  }

  /** The slices of this boot that are on the disk, and no longer under /run. */
  lostOn(address: string): readonly Slice[] {
    if (this.slicesOn(address).length > 0 || !this.survey(address)?.answer || !this.edits?.answer) return [];
    const kept = new BootState(this.files, true, LASTING).read(SLICES_COPY, address);
    return kept?.bootId === now(this.files).bootId ? kept.slices : [];
  }

  /** The containers that are running, by their slices. One that has died is gone, whether or not a hook has said so. */
  runningContainers(uuids: readonly string[]): Map<string, Container> {
    const { files, bootState } = this;
    return new Map(
      uuids.flatMap((uuid) => {
        const container = bootState.read(CONTAINER, uuid);
        return container && stillRuns(files, container.process) ? [[uuid, container]] : [];
      }),
    );
  }
}
