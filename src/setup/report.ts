import fs from "node:fs";
import path from "node:path";
import { decode, parseYaml, YamlError } from "../config/yaml-file";
import type { View } from "../engine/session";
import { Files } from "../host/files";
import { type Host, PATHS } from "../host/host";
import { PCI_DEVICES } from "../host/pci";
import { ANSWERS } from "../host/recorded-answers";
import { withCallersUmask } from "../host/umask";
import { groupBy } from "../model/collections";
import { DEFAULT_CONFIG, hamiLibraryOf } from "../model/config";
import { errorCode, Failure } from "../model/errors";
import { printable, quote } from "../model/text";
import { diagnoseGpus } from "../operations/reports/diagnose";
import { readHardware } from "../schemes/hardware";
import { copySurveys } from "../schemes/slices/report";
import { BootState } from "../state/boot-state";
import { MODE_INFO, modeInfoOf } from "../vendors/nvidia/modes";
import { knownScheduler, SCHEDULER_INFO } from "../vendors/nvidia/scheduler";
import { collectAnswers } from "./report-answers";

/** What a reader of the report needs, though discovery may not have asked for it. */
const HOST_FILES = [
  "/dev/vfio",
  "/proc/sys/kernel/osrelease",
  "/sys/module/nvidia/version",
  "/sys/module/vfio_iommu_type1",
  "/sys/module/iommufd",
  "/usr/share/nvidia/vgpu/vgpuConfig.xml",
];
const CARD_FILES = ["subsystem_vendor", "subsystem_device", "driver", "sriov_totalvfs", "sriov_numvfs"];

/** Notes every path that is asked for. */
class RecordingFiles extends Files {
  readonly asked = new Set<string>();

  override path(file: string): string {
    this.asked.add(file);
    return super.path(file);
  }

  override list(folder: string): string[] {
    const names = super.list(folder);
    for (const name of names) this.asked.add(`${folder}/${name}`);
    return names;
  }
}

/** Copies a path with each link on the way to it. */
function copy(from: Files, to: Files, file: string, depth = 0): void {
  const [, ...parts] = file.split("/");
  let at = "";
  for (const [index, part] of parts.entries()) {
    at = `${at}/${part}`;
    const stats = fs.lstatSync(from.path(at), { throwIfNoEntry: false });
    if (!stats || depth > 16) return;
    if (stats.isSymbolicLink()) {
      const target = path.posix.resolve(path.dirname(at), fs.readlinkSync(from.path(at)));
      if (!fs.lstatSync(to.path(at), { throwIfNoEntry: false }))
        fs.symlinkSync(path.relative(path.dirname(at), target), to.path(at));
      return copy(from, to, [target, ...parts.slice(index + 1)].join("/"), depth + 1);
    }
    if (stats.isDirectory()) fs.mkdirSync(to.path(at), { recursive: true });
    else fs.writeFileSync(to.path(at), contentOf(from, at));
  }
}

function contentOf(files: Files, file: string): Buffer {
  try {
    return files.bytes(file) ?? Buffer.alloc(0);
  } catch (error) {
    // Such as `reset`, which can only be written.
    if (errorCode(error) === null) throw error;
    return Buffer.alloc(0);
  }
}

export function requireNewFolder(folder: string): void {
  if (fs.existsSync(folder)) throw new Failure("usage", `${printable(folder)} exists. Name a new folder.`);
  let parent = folder;
  while (!fs.existsSync(parent)) parent = path.dirname(parent);
  if (folder === "" || !fs.statSync(parent).isDirectory())
    throw new Failure("usage", `No folder can be made at ${quote(folder)}. Name another.`);
}

/** Processes and vgpuctl's own state can name VMs, and NVIDIA's `information` has the GPU's UUID. */
const isLeftOut = (file: string): boolean => /^\/(proc\/\d|run\/|var\/|etc\/)|\/(information|pci\.ids)$/.test(file);

/** Only the settings of GPUs: the rest of the file, and its comments, may name machines. */
function gpuSettings(files: Files): string {
  try {
    const [document] = parseYaml(decode(files.bytes(PATHS.config) ?? Buffer.alloc(0)), []);
    const { gpus } = (document?.value ?? {}) as { gpus?: unknown };
    return Array.isArray(gpus) ? `gpus:\n${gpus.map((entry) => `  - ${JSON.stringify(entry)}\n`).join("")}` : "";
  } catch (error) {
    if (error instanceof YamlError) return "";
    throw error;
  }
}

/** A copy of a card's files cannot show whether a mode has lasted, so the note says that it has. */
function copyModes(from: Host, to: Files, addresses: readonly string[]): void {
  for (const address of addresses) {
    const bootState = BootState.of(from);
    const scheduler = knownScheduler(from.files, bootState, address);
    if (scheduler) new BootState(to).write(SCHEDULER_INFO, address, { scheduler, generation: null });
    const modeInfo = modeInfoOf(from.files, bootState, address);
    if (modeInfo) new BootState(to).write(MODE_INFO, address, { ...modeInfo, generation: null });
  }
}

/**
 * Writes what `--root` needs to show the same GPUs and make the same plans: the files that discovery reads, the driver's
 * catalogue and nvidia-smi's answers. It holds no process, domain or record. `extras` are written as JSON, by name.
 */
export async function writeReport(
  view: View,
  folder: string,
  extras: Readonly<Record<string, unknown>> = {},
): Promise<string> {
  const { host, config, snapshot } = view;
  requireNewFolder(folder);
  const files = new RecordingFiles(host.files.root);
  const recording = { ...host, files };
  const query = { config, records: [], facts: new Map(), silent: snapshot.silent, modesOnHold: [] };
  const found = readHardware(recording, query);
  for (const device of found.devices) found.handoverOf(device);
  await diagnoseGpus({ ...view, host: recording });
  const cards = [...found.gpus, ...found.dormant].filter(({ pciId }) => pciId !== null);
  const addresses = cards.map(({ address }) => address).filter((address) => !snapshot.silent.has(address));
  const answers = await collectAnswers(recording, addresses);
  const ofCards = addresses.flatMap((address) => CARD_FILES.map((name) => `${PCI_DEVICES}/${address}/${name}`));
  files.list("/sys/class/iommu");

  withCallersUmask(() => fs.mkdirSync(folder, { recursive: true }));
  const to = new Files(fs.realpathSync(folder));
  // Of the vendors' programs and libraries, only their presence matters.
  const isProgram = (file: string): boolean => /\/s?bin\//.test(file) || file === hamiLibraryOf(config);
  for (const file of [...files.asked, ...HOST_FILES, ...ofCards].filter((asked) => !isLeftOut(asked))) {
    if (!isProgram(file)) copy(host.files, to, file);
    else if (host.files.exists(file))
      to.save(file === hamiLibraryOf(config) ? hamiLibraryOf(DEFAULT_CONFIG) : file, "");
  }
  copySurveys(host, to);
  copyModes(host, to, addresses);
  const ids = [...groupBy(cards, ({ pciId }) => pciId?.slice(0, 4))].flatMap(([vendor, own]) => [
    `${vendor}  ${own[0]?.vendor}`,
    ...own.map(({ pciId, model }) => `\t${pciId?.slice(5)}  ${model}`),
  ]);
  to.save("/usr/share/hwdata/pci.ids", `# The cards of this report\n${ids.join("\n")}\n`);
  to.makeFolder(PATHS.profiles);
  const settings = gpuSettings(host.files);
  if (settings) to.save(PATHS.config, settings);
  for (const [name, value] of Object.entries({ [ANSWERS]: answers, ...extras }))
    to.save(path.posix.join("/", name), `${JSON.stringify(value, null, 2)}\n`);
  return to.root;
}
