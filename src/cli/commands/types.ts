import { findGpu } from "../../engine/observe/lookup";
import { formatSize } from "../../model/quantities";
import { someOf } from "../../model/text";
import { listTypes, type OfferedType } from "../../operations/reports/types";
import { command, JSON_FLAG } from "../command";
import { sayIfNoGpus, sayWhyUnused, withReading } from "../report";

const HEADER = ["NAME", "ID", "MEMORY", "FREE", "GPUS"];

function rowOf({ name, id, memoryMiB, free, gpus }: OfferedType): (string | number | null)[] {
  return [name, id, memoryMiB && formatSize(memoryMiB), free, someOf(gpus.map(({ address }) => address))];
}

export const types = command({
  name: "types",
  summary: "List the vGPU types, and how many more of each fit",
  flags: {
    gpu: { value: "ADDRESS", describe: "Only this GPU's", completes: "gpu" },
    free: { describe: "Only those that can be created now" },
    ...JSON_FLAG,
  },
  examples: [["types --gpu 3b:00.0 --free", "What one card could take now"]],
  run: ({ gpu, free, json }, context) =>
    withReading(context, { readModes: true }, async (view) => {
      const { terminal } = context;
      const { gpus } = view.snapshot;
      const only = gpu === undefined ? null : findGpu(view.snapshot, gpu).address;
      const offered = listTypes(view, only).filter((type) => !free || type.free > 0);
      if (json) terminal.json(offered);
      else if (gpus.length > 0) await terminal.table(HEADER, offered.map(rowOf), "No type matches.");
      for (const { address, model, sharing, slicing } of gpus) {
        if (slicing && !slicing.barred && sharing.rule === "pool" && (only ?? address) === address)
          terminal.say(`${address} (${model}) takes slices of any size, up to ${sharing.resources[0]} MiB in all.`);
      }
      await sayWhyUnused(terminal, view, only);
      sayIfNoGpus(terminal, view);
    }),
});
