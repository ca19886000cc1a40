import type fs from "node:fs";
import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { Pci } from "../../host/pci";
import { statOnHost } from "../../host/pod";
import { programFile } from "../../host/program-file";
import { type Config, hamiLibraryOf, settingsFor } from "../../model/config";
import { rethrowIfBug, messageOf } from "../../model/errors";
import { asClause } from "../../model/text";
import { BootState } from "../../state/boot-state";
import { commonEdits, CTK, makeUvmNode, UVM } from "../../vendors/nvidia/container-toolkit";
import {
  cudaGpu,
  driverVersion,
  migInstances,
  migProfiles,
  minorOf,
  shownInstances,
} from "../../vendors/nvidia/cuda-gpus";
import { bindingOf } from "../../vendors/nvidia/health";
import { hasVgpuDriver, isOnNvidia } from "../../vendors/nvidia/unbinding";
import type { Refresh, RefreshLevel } from "../scheme";
import { GPU_SURVEY, type SlicedGpu, SliceNotes, SLICES, type Survey } from "./notes";

// NVIDIA's programs are slow, so their answers are kept, and asked for again only when files show a reason.

export const hasCudaDriver = (files: Files, address: string): boolean =>
  isOnNvidia(files, address) && !hasVgpuDriver(files, address);

const versionOf = (stats: fs.Stats | null | undefined): unknown => stats && [stats.ino, stats.mtimeMs];

function stampOfGpu(files: Files, address: string, minor: number | undefined): string {
  return JSON.stringify([
    bindingOf(files, address),
    driverVersion(files),
    versionOf(programFile(files, "nvidia-smi")),
    minor === undefined ? [] : shownInstances(files, minor),
  ]);
}

/** An upgrade changes the libraries, and so the linker's cache, before the new module is loaded. */
function stampOfEdits(files: Files): string {
  return JSON.stringify([
    driverVersion(files),
    versionOf(statOnHost(files, "/etc/ld.so.cache")),
    versionOf(programFile(files, CTK)),
    statOnHost(files, UVM)?.rdev,
  ]);
}

function failedSurvey<Answer>(stamp: string, before: Survey<Answer> | null, error: unknown): Survey<Answer> {
  rethrowIfBug(error);
  return { stamp, answer: before?.answer ?? null, problem: asClause(messageOf(error)) };
}

async function queryGpu(host: Host, address: string, known?: SlicedGpu["profiles"]): Promise<Survey<SlicedGpu>> {
  const gpu = await cudaGpu(host, address);
  const minor = minorOf(host.files, address);
  // Before the instances are listed, so that one which is made meanwhile is a reason to ask again.
  const stamp = stampOfGpu(host.files, address, minor);
  const profiles = gpu.migOn ? (known ?? (await migProfiles(host, address))) : [];
  const instances = gpu.migOn ? await migInstances(host, address, gpu.uuid) : [];
  return { stamp, answer: { ...gpu, address, minor, profiles, instances } };
}

/** Asks nvidia-smi about a GPU, and stores the answer. With `known`, the MIG profiles are not queried again. */
export async function surveyGpu(
  host: Host,
  address: string,
  known?: SlicedGpu["profiles"],
): Promise<Survey<SlicedGpu>> {
  const notes = new SliceNotes(host.files);
  const before = notes.survey(address);
  const stamp = stampOfGpu(host.files, address, before?.answer?.minor);
  const survey = await queryGpu(host, address, known).catch((error) => failedSurvey(stamp, before, error));
  if (JSON.stringify(survey) !== JSON.stringify(before)) notes.bootState.write(GPU_SURVEY, address, survey);
  return survey;
}

async function surveyEdits(host: Host): Promise<void> {
  const notes = new SliceNotes(host.files);
  const survey = await commonEdits(host).then(
    (answer) => ({ stamp: stampOfEdits(host.files), answer }),
    (error) => failedSurvey(stampOfEdits(host.files), notes.edits, error),
  );
  notes.noteEdits(survey);
}

/** The GPUs on the ordinary driver that config.yaml opts in, and those that still have slices. */
function slicedGpus(files: Files, config: Config, bootState: BootState): string[] {
  const withSlices = bootState.subjects(SLICES);
  if (withSlices.length === 0 && !config.gpus.some(({ containers }) => containers)) return [];
  const pci = new Pci(files);
  return files
    .list("/proc/driver/nvidia/gpus")
    .filter((address) => withSlices.includes(address) || settingsFor(config, pci.card(address)).containers)
    .filter((address) => hasCudaDriver(files, address));
}

/** The questions whose answers are missing or out of date. */
export function* surveysDue(host: Host, config: Config, level: RefreshLevel): Generator<Refresh> {
  const { files, privileged } = host;
  // Without root the slices cannot be seen, and a GPU would look empty.
  if (!privileged) return;
  const notesNow = (): SliceNotes => new SliceNotes(files);
  const addresses = slicedGpus(files, config, notesNow().bootState);
  if (addresses.length === 0 || notesNow().edits?.stamp === null) return;
  const retries = level === "apply" || level === "fill";

  for (const address of addresses) {
    const known = notesNow().survey(address);
    const isStale = known?.stamp !== stampOfGpu(files, address, known?.answer?.minor);
    // No file shows that someone has switched MIG mode.
    const isDoubtful = level === "fill" && known?.answer?.migOn !== null;
    if (isStale || isDoubtful || (retries && known.problem))
      yield { gpus: [address], run: async () => void (await surveyGpu(host, address)) };
  }
  if (level !== "read" && !statOnHost(files, UVM))
    yield { gpus: [], run: () => makeUvmNode(host), invalidatesSnapshot: false };
  const notes = notesNow();
  const { edits } = notes;
  if (edits?.stamp !== stampOfEdits(files) || (retries && edits.problem))
    yield { gpus: [], run: () => surveyEdits(host) };
  if (notes.hamiLibrary !== hamiLibraryOf(config))
    yield { gpus: [], run: () => Promise.resolve(notes.noteHamiLibrary(hamiLibraryOf(config))) };
}
