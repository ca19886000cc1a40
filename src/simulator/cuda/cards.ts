import { eightSlotProfiles, type MigProfile } from "../mig";

export interface CudaModel {
  readonly name: string;
  readonly totalMiB: number;
  readonly reservedMiB: number;
  /** `gibBySize` is the memory of an instance, by its number of slots. */
  readonly mig?: { readonly profiles: readonly MigProfile[]; readonly gibBySize: Readonly<Record<number, number>> };
}

/** The cards as the ordinary driver shows them. What it reserves varies with the driver, and is approximate here. */
export const CUDA_MODELS: Readonly<Record<string, CudaModel>> = {
  T4: { name: "Tesla T4", totalMiB: 15360, reservedMiB: 448 },
  A10: { name: "NVIDIA A10", totalMiB: 23028, reservedMiB: 512 },
  A40: { name: "NVIDIA A40", totalMiB: 46068, reservedMiB: 576 },
  L40S: { name: "NVIDIA L40S", totalMiB: 46068, reservedMiB: 608 },
  RTX4090: { name: "NVIDIA GeForce RTX 4090", totalMiB: 24564, reservedMiB: 480 },
  A100: {
    name: "NVIDIA A100-PCIE-40GB",
    totalMiB: 40960,
    reservedMiB: 512,
    mig: { profiles: eightSlotProfiles(5), gibBySize: { 1: 4.75, 2: 9.75, 4: 19.62, 8: 39.5 } },
  },
  H100: {
    name: "NVIDIA H100 80GB HBM3",
    totalMiB: 81559,
    reservedMiB: 480,
    mig: { profiles: eightSlotProfiles(10), gibBySize: { 1: 9.75, 2: 19.62, 4: 39.5, 8: 79.25 } },
  },
};
