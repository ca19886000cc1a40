import { pidOf } from "../../host/processes";
import { programFile } from "../../host/program-file";
import { unique } from "../../model/collections";
import { settingsFor } from "../../model/config";
import type { LiveDevice } from "../../model/device";
import { type Card, cardOf, type DormantGpu, type Gpu } from "../../model/gpu";
import type { HostResource } from "../../model/resource";
import { ISOLATIONS, type Obstacle, SLICE, sliceTypeId, typeOn } from "../../model/slice";
import { CTK } from "../../vendors/nvidia/container-toolkit";
import { type DiscoveryInput, type Found, merged } from "../scheme";
import { SLICE_FOLDERS } from "./folders";
import { hasItsInstance } from "./isolations/mig";
import { type Container, type Slice, type SlicedGpu, SliceNotes, SLICES } from "./notes";
import { offeringOf } from "./offering";
import { hasCudaDriver } from "./survey";

const APPLY = "Run vgpuctl apply.";
const THEN_APPLY = "Fix that, and run vgpuctl apply.";
const ORDINARY_DRIVER = "NVIDIA's ordinary driver, the one that CUDA needs";

export function liveSlice(
  address: string,
  { uuid, shape, instance, attributes }: Slice,
  container?: Container,
): LiveDevice {
  return {
    uuid,
    scheme: SLICE,
    gpu: address,
    parent: address,
    type: sliceTypeId(shape),
    sysfs: `${SLICE_FOLDERS}/${uuid}`,
    iommuGroup: null,
    at: instance?.start,
    attributes,
    container: container && {
      id: `container:${container.id}`,
      kind: "container",
      name: container.name,
      running: true,
      pid: pidOf(container.process),
    },
  };
}

function withoutCudaDriver({ pci }: DiscoveryInput, card: Card): Obstacle {
  const driver = pci.driver(card.address);
  const optOut = "take containers: true out of config.yaml.";
  if (card.vendor !== "NVIDIA") return { why: "is not NVIDIA's, and so has no slices", fix: `For this GPU, ${optOut}` };
  if (driver === null) return { why: "has no driver", fix: `Load ${ORDINARY_DRIVER}.`, until: ISOLATIONS };
  const why = driver === "nvidia" ? "is on NVIDIA's vGPU driver" : `is on the driver ${driver}`;
  return { why, fix: `Slices need ${ORDINARY_DRIVER}: install that, or ${optOut}` };
}

/** Why a GPU that nvidia-smi has once described takes no new slices. */
function obstacleOf({ files, config }: DiscoveryInput, notes: SliceNotes, card: Card): Obstacle | undefined {
  if (!settingsFor(config, card).containers)
    return { why: "has no containers: true in config.yaml", fix: "Add it again, or destroy the GPU's slices." };
  const { problem, answer } = notes.survey(card.address) ?? {};
  if (problem) return { why: `cannot be read: ${problem}`, fix: THEN_APPLY };
  if (answer?.totalMiB === 0 && settingsFor(config, card).memory === undefined)
    return {
      why: "reports no memory of its own",
      fix: "Say in config.yaml how much of the host's its slices may have, such as memory: 96GiB.",
    };
  const { edits } = notes;
  if (edits?.answer && !edits.problem) return undefined;
  return programFile(files, CTK)
    ? { why: `cannot be given to a container: ${edits?.problem ?? `${CTK} has not been asked yet`}`, fix: THEN_APPLY }
    : {
        why: `cannot be given to a container, since ${CTK} is not installed`,
        fix: "Install NVIDIA's Container Toolkit.",
      };
}

/** Whether config.yaml asks for the other of MIG mode's two states. */
export const lacksItsMode = ({ migOn }: SlicedGpu, wanted: boolean | undefined): boolean =>
  migOn !== null && wanted !== undefined && wanted !== migOn;

function sliced(input: DiscoveryInput, notes: SliceNotes, known: Gpu | DormantGpu, inUse: boolean): Gpu | DormantGpu {
  const { files, config, records, modesOnHold } = input;
  const card = cardOf(known);
  const { address } = card;
  const dormant = (noSlices: Obstacle): DormantGpu => ({ ...card, why: noSlices.why, noSlices });
  if (!hasCudaDriver(files, address)) return { ...known, noSlices: withoutCudaDriver(input, card) };
  const survey = notes.survey(address);
  const gpu = survey?.answer;
  if (!input.bootState.readable)
    return dormant({
      why: "has slices that only root and the teams can see",
      fix: "Use sudo, or ask root for a team. Its members see them in: vgpuctl status",
      until: ISOLATIONS,
    });
  if (!survey) return dormant({ why: "has not been read yet", fix: APPLY, until: ISOLATIONS });
  if (!gpu) return dormant({ why: `cannot be read: ${survey.problem}`, fix: THEN_APPLY });
  const { mig, ignore } = settingsFor(config, card);
  if (lacksItsMode(gpu, mig) && !ignore && !inUse && !modesOnHold.includes(address))
    return dormant({
      why: `waits for MIG mode to be switched ${mig ? "on" : "off"}`,
      fix: APPLY,
      until: ISOLATIONS.filter((isolation) => (isolation === "mig") === mig),
    });

  const slices = notes.slicesOn(address);
  const offering = offeringOf({ files, config, card, gpu, slices, barred: obstacleOf(input, notes, card) });
  const inUseHere = unique([
    ...slices.map(({ shape }) => sliceTypeId(shape)),
    ...records.flatMap((record) => (record.gpu === address && record.scheme === SLICE ? record.type : [])),
  ]);
  const types = unique([...offering.types, ...inUseHere.flatMap((id) => typeOn(offering, id) ?? [])]);
  return { ...card, ...offering, types, vfs: null, closed: null };
}

/** The GPUs that config.yaml opts in, and since a slice outlasts that, those that have slices. */
export function discover(input: DiscoveryInput, earlier: Found): Found {
  const { files, config, bootState } = input;
  const withSlices = bootState.subjects(SLICES);
  if (withSlices.length === 0 && !config.gpus.some(({ containers }) => containers)) return earlier;
  const notes = new SliceNotes(files, bootState);

  const devices: LiveDevice[] = [];
  const resources: HostResource[] = [];
  for (const address of withSlices) {
    const slices = notes.slicesOn(address);
    const containers = notes.runningContainers(slices.map(({ uuid }) => uuid));
    const gpu = hasCudaDriver(files, address) ? notes.gpu(address) : null;
    for (const slice of slices) {
      const container = containers.get(slice.uuid);
      if (container || (slice.ready && gpu && hasItsInstance(slice, gpu)))
        devices.push(liveSlice(address, slice, container));
      else resources.push({ kind: "slice", gpu: address, uuid: slice.uuid });
    }
  }

  const cards = [...earlier.gpus, ...earlier.dormant].flatMap((card) => {
    const inUse = devices.some(({ gpu }) => gpu === card.address);
    return inUse || settingsFor(config, card).containers ? sliced(input, notes, card, inUse) : [];
  });
  const gpus = cards.filter((card) => "types" in card);
  return merged(earlier, { gpus, dormant: cards.filter((card) => "why" in card), devices, resources });
}
