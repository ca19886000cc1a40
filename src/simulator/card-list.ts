import { Failure } from "../model/errors";
import type { SchemeName } from "../model/gpu";
import { didYouMean, quote, sameName } from "../model/text";
import { type Model, MODELS } from "./cards";
import { CUDA_MODELS } from "./cuda/cards";

/** A card in a slot. */
export interface InstalledCard {
  readonly model: string;
  readonly address: string;
  readonly numa: number;
  /** In place of the model's own. */
  readonly mix?: Model["mix"];
  readonly scheme?: SchemeName;
  /** What its VFs' mdev types begin with, in place of `nvidia`. */
  readonly typePrefix?: "pci";
  /** The bus of the PCIe switch above it. */
  readonly behind?: string;
  /** Its place in a DGX-1's mesh of NVLinks. */
  readonly inMesh?: number;
  /** Its place on an HGX board. */
  readonly module?: number;
  /** It is on NVIDIA's ordinary driver. */
  readonly cuda?: boolean;
}

/** Eight H100s, two to a switch, whose module ids are not in PCI order. */
const HGX: readonly InstalledCard[] = ["0f", "10", "c1", "c4", "c6", "c7", "d8", "db"].map((bus, index) => ({
  model: "H100",
  address: `0000:${bus}:00.0`,
  numa: index >> 2,
  behind: `f${index >> 1}`,
  module: [5, 7, 6, 8, 1, 3, 2, 4][index],
}));

const HGX_NAMES = ["HGX", "HGX-H100", "HGXH100"];

const MAX_GPUS = 128;

/** `T4x4,A10x2`: the first half of the cards go on NUMA node 0, and the rest on node 1. */
export function parseCardList(list: string, driver: "vgpu" | "cuda" = "vgpu"): InstalledCard[] {
  const names = [...Object.keys(driver === "cuda" ? CUDA_MODELS : MODELS), ...HGX_NAMES];
  const where = driver === "cuda" ? " on the cuda driver" : "";
  const all = list
    .replace(/\s*[*×]\s*|\s+x\s*(?=\d)/gi, "x")
    .split(/[,;+\s]+/)
    .filter((entry) => entry !== "" && !sameName(entry, "none"))
    .flatMap((entry) => {
      const [, typed = entry, count = "1"] = names.some((name) => sameName(name, entry))
        ? []
        : (/^(.+)x(\d+)$/i.exec(entry) ?? []);
      const model = names.find((name) => sameName(name, typed));
      if (!model)
        throw new Failure(
          "usage",
          `There is no simulated ${quote(typed)}${where}.${didYouMean(typed, names)} There are: ${names.join(", ")}.`,
        );
      return Array<string>(Math.min(Number(count), MAX_GPUS + 1)).fill(model);
    });
  const models = all.filter((model) => !HGX_NAMES.includes(model));
  if (models.length > MAX_GPUS) throw new Failure("usage", `A simulated host has at most ${MAX_GPUS} GPUs.`);
  const fixed = (model: string, index: number): string | null => {
    if (/^[a-z]+$/.test(model)) return model;
    return model === "UHD630" && models.indexOf(model) === index ? "0000:00:02.0" : null;
  };
  const inSlots = [...models.keys()].filter((index) => fixed(models[index] ?? "", index) === null);
  const slots = models.map((model, index) => {
    const nth = inSlots.indexOf(index);
    const address = fixed(model, index) ?? `0000:${(0x3b + nth).toString(16)}:00.0`;
    return { model, address, numa: nth < 0 ? -1 : Number(nth >= inSlots.length / 2) };
  });
  return [
    ...new Map([...slots, ...(all.length > models.length ? HGX : [])].map((slot) => [slot.address, slot])).values(),
  ];
}
