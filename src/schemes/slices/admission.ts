import {
  type Bundle,
  crunContainer,
  crunIds,
  inspectContainer,
  type InspectedContainer,
  ownCgroups,
  wasGiven,
} from "../../host/containers";
import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { now, readProcess } from "../../host/processes";
import type { LiveDevice } from "../../model/device";
import { Failure } from "../../model/errors";
import { quote } from "../../model/text";
import { whyLimitWouldNotHold } from "./bundle";
import { liveSlice } from "./discover";
import { ISOLATORS } from "./isolations";
import { CONTAINER, type Container, type PlacedSlice, type Slice, type SlicedGpu, SliceNotes, SLICES } from "./notes";
import { editsOf, publishSpec, sliceDigest } from "./spec";

// A container is held to its slice, and noted as having it, before its program starts.

/** The slices, on any GPU, whose edits a container was given. */
function slicesIn(notes: SliceNotes, bundle: Bundle): PlacedSlice[] {
  return notes.bootState.subjects(SLICES).flatMap((address) =>
    notes
      .slicesOn(address)
      .filter(({ uuid, ready }) => ready && wasGiven(bundle, uuid))
      .map((slice) => ({ gpu: notes.gpu(address), slice })),
  );
}

/** Why a container could not be held to a slice, by files alone; null if it could. */
export function obstacleTo(files: Files, { gpu, slice }: PlacedSlice, state: InspectedContainer): string | null {
  const notes = new SliceNotes(files);
  const rival = notes.runningContainers([slice.uuid]).get(slice.uuid);
  if (rival && rival.id !== state.id) return `it is in use by the container ${quote(rival.name)}`;
  // Another system may well need what would undo a limit of ours.
  if (slice.shape.isolation === "external") return null;
  const nodes = [{ gpu, slice }, ...slicesIn(notes, state)].flatMap(
    (each) => editsOf(files, each.gpu, each.slice).deviceNodes?.map(({ path }) => path) ?? [],
  );
  const isolator = ISOLATORS[slice.shape.isolation];
  return isolator.imageProblem?.(state.image) ?? whyLimitWouldNotHold(state, isolator.edits(files, gpu, slice), nodes);
}

export function inodeOfPipes(files: Files, gpu: SlicedGpu, slice: Slice): number | undefined {
  const pipes = ISOLATORS[slice.shape.isolation].paths?.(files, gpu, slice).pipes;
  return pipes === undefined ? undefined : files.stat(pipes)?.ino;
}

async function admit(
  host: Host,
  placed: PlacedSlice,
  state: InspectedContainer,
  isRunning: boolean,
): Promise<Container> {
  const { files } = host;
  const { gpu, slice } = placed;
  const notes = new SliceNotes(files);
  const first = state.pid > 0 ? readProcess(files, state.pid, now(files).bootId) : null;
  if (!first) throw new Failure("failed", `its process, ${state.pid}, is not there`);
  const obstacle = obstacleTo(files, placed, state);
  if (obstacle) throw new Failure("failed", obstacle);

  const others = notes.slicesOn(gpu.address).filter(({ uuid }) => uuid !== slice.uuid);
  const running = notes.runningContainers(others.map(({ uuid }) => uuid));
  await ISOLATORS[slice.shape.isolation].admit?.(host, gpu, slice, {
    cgroups: ownCgroups(files, state),
    siblings: others.filter(({ uuid }) => running.get(uuid)?.id === state.id),
    wasUsed: notes.bootState.read(CONTAINER, slice.uuid) !== null,
    isRunning,
    image: state.image,
  });
  const pipes = inodeOfPipes(files, gpu, slice);
  const container = { id: state.id, name: state.name, process: first.id, pipes };
  notes.bootState.write(CONTAINER, slice.uuid, container);
  return container;
}

/** For a container that waits for its hook. `digest` is of the slice as the container's runtime read it. */
export async function admitContainer(
  host: Host,
  live: LiveDevice,
  state: InspectedContainer,
  digest: string,
): Promise<LiveDevice> {
  const { files } = host;
  const { gpu, slice } = new SliceNotes(files).placed(live);
  if (sliceDigest(slice, editsOf(files, gpu, slice)) !== digest) {
    // After an upgrade, nothing else may have rewritten the spec yet.
    publishSpec(files, live.gpu);
    throw new Failure("failed", "the slice has changed since the container was set up. Start it again");
  }
  return liveSlice(live.gpu, slice, await admit(host, { gpu, slice }, state, false));
}

/** A container that runs on a slice without having been admitted to it. */
export interface Unadmitted extends PlacedSlice {
  readonly state: InspectedContainer;
}

/** crun calls no hook when it restores a container from a checkpoint. */
export function unadmitted(files: Files): Unadmitted[] {
  const notes = new SliceNotes(files);
  return crunIds(files).flatMap((id) => {
    const running = crunContainer(files, id);
    if (!running) return [];
    const state = inspectContainer(files, running);
    return slicesIn(notes, state)
      .filter(({ slice: { uuid } }) => notes.runningContainers([uuid]).get(uuid)?.id !== id)
      .map((placed) => ({ ...placed, state }));
  });
}

export const admitLate = (host: Host, found: Unadmitted): Promise<Container> => admit(host, found, found.state, true);
