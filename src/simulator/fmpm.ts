import type { Machine } from "./machine";

/** An HGX H100's, by module id. */
const PARTITIONS = [
  [1, 2, 3, 4, 5, 6, 7, 8],
  [1, 2, 3, 4],
  [5, 6, 7, 8],
  [1, 3],
  [2, 4],
  [5, 7],
  [6, 8],
  [1],
  [2],
  [3],
  [4],
  [5],
  [6],
  [7],
  [8],
];

export const ACTIVE_PARTITIONS = "/run/nvidia-fabricmanager/active";

/** A stand-in for Fabric Manager's client. It fills in no PCI addresses, so GPUs must be found by module id. */
export function fmpm({ tree, cards, guests }: Machine, [flag, argument]: readonly string[]): string {
  const active = tree.list(ACTIVE_PARTITIONS).map(Number);
  if (flag === "-l") {
    const partitionInfo = PARTITIONS.map((modules, partitionId) => ({
      partitionId,
      isActive: Number(active.includes(partitionId)),
      numGpus: modules.length,
      gpuInfo: modules.map((physicalId) => ({ physicalId, uuid: "", pciBusId: "" })),
    }));
    return JSON.stringify({ version: 1, numPartitions: PARTITIONS.length, partitionInfo });
  }
  const modules = PARTITIONS[Number(argument)] ?? [];
  const running = cards.some(
    (card) => modules.includes(card.slot.module ?? 0) && guests.holds(`/dev/vfio/${card.group(card.address)}`),
  );
  if (running) throw new Error("a VM is running on this partition");
  if (flag === "-d") tree.erase(`${ACTIVE_PARTITIONS}/${argument}`);
  else if (active.some((id) => PARTITIONS[id]?.some((module) => modules.includes(module))))
    throw new Error("it overlaps an active partition");
  else tree.put(`${ACTIVE_PARTITIONS}/${argument}`, "");
  return "";
}
