import { reading } from "../../manager/session";
import { type GpuView, gpuViews } from "../../manager/views";
import { groupBy } from "../../model/collections";
import { formatSize } from "../../model/quantities";
import { NO_GPUS } from "../../planning/refusal";
import { command, JSON_FLAG } from "../command";
import { caveats, typeLabel } from "../report";

const BAR_WIDTH = 16;

/** Neither end is drawn unless it is true: one device shows, and so does one free place. */
export function bar({ used }: Pick<GpuView, "used">): string {
  const filled = used <= 0 ? 0 : used >= 1 ? BAR_WIDTH : Math.min(BAR_WIDTH - 1, Math.ceil(used * BAR_WIDTH));
  return `${"█".repeat(filled)}${"░".repeat(BAR_WIDTH - filled)} ${`${Math.round(used * 100)}%`.padStart(4)}`;
}

export const gpus = command({
  name: "gpus",
  summary: "List the GPUs, and how full each is",
  flags: JSON_FLAG,
  examples: [
    ["gpus", "Each GPU with its occupancy"],
    ["gpus --json", "With every type, and how many more of it fit"],
  ],
  run: ({ json }, { host, terminal }) =>
    reading(host, async (view) => {
      const all = gpuViews(view);
      const liveOn = groupBy(
        view.snapshot.devices.filter(({ live }) => live),
        ({ gpu }) => gpu,
      );
      const holds = ({ address, status }: GpuView): string =>
        [...groupBy(liveOn.get(address) ?? [], typeLabel)]
          .map(([type, { length }]) => `${length} x ${type}`)
          .concat(status === "ready" ? [] : status)
          .join(", ");
      if (json) terminal.json(all);
      else if (all.length > 0) {
        await terminal.table(
          ["GPU", "MODEL", "NUMA", "SCHEME", "MEMORY", "USED", "HOLDS"],
          all.map((gpu) => [
            gpu.address,
            gpu.model,
            gpu.numa,
            gpu.scheme,
            gpu.memoryMiB && formatSize(gpu.memoryMiB),
            bar(gpu),
            holds(gpu) || null,
          ]),
        );
      }
      terminal.say(...view.snapshot.dormant.map(({ address, model, why }) => `${address} (${model}) ${why}.`));
      if (all.length === 0) terminal.say(NO_GPUS);
      return caveats(terminal, view);
    }),
});
