import { type DeviceView, type GpuView, gpuViews } from "../../engine/observe/views";
import { groupBy } from "../../model/collections";
import { formatSize } from "../../model/quantities";
import { command, type Context, JSON_FLAG, type Outcome } from "../command";
import { sayIfNoGpus, sayWhyUnused, typeLabel, withReading } from "../report";
import type { Terminal } from "../terminal";
import { CLUSTER_FLAG } from "./kubernetes";

export const BAR_WIDTH = 16;

/** Neither end is drawn unless it is true: one device shows, and so does one free place. */
export function bar({ used }: Pick<GpuView, "used">, width = BAR_WIDTH): string {
  const filled = used <= 0 ? 0 : used >= 1 ? width : Math.min(width - 1, Math.ceil(used * width));
  return `${"█".repeat(filled)}${"░".repeat(width - filled)} ${`${Math.round(used * 100)}%`.padStart(4)}`;
}

const HEADER = ["NODE", "GPU", "MODEL", "NUMA", "SCHEME", "MEMORY", "USED", "HOLDS", "SCHEDULER"];

/** Only a cluster's GPUs and devices have a node. */
type OnNode<Item> = Item & { readonly node?: string };

function printGpus(
  terminal: Terminal,
  gpus: readonly OnNode<GpuView>[],
  live: readonly OnNode<Pick<DeviceView, "gpu" | "type" | "typeName">>[],
): Promise<void> {
  const liveOn = groupBy(live, ({ node, gpu }) => `${node} ${gpu}`);
  const rows = gpus.map((gpu) => {
    const { node, address, model, numa, scheme, memoryMiB, status } = gpu;
    const holds = [...groupBy(liveOn.get(`${node} ${address}`) ?? [], typeLabel)]
      .map(([type, { length }]) => `${length} x ${type}`)
      .concat(status === "ready" ? [] : status)
      .join(", ");
    const scheduler = node === undefined ? gpu.scheduler : undefined;
    return [node, address, model, numa, scheme, memoryMiB && formatSize(memoryMiB), bar(gpu), holds || null, scheduler];
  });
  return terminal.table(HEADER, rows);
}

function hostGpus(json: boolean, context: Context): Promise<Outcome> {
  const { terminal } = context;
  return withReading(context, { readModes: true }, async (view) => {
    const all = gpuViews(view);
    const live = view.snapshot.devices.filter((device) => device.live);
    if (json) terminal.json(all);
    else await printGpus(terminal, all, live);
    await sayWhyUnused(terminal, view, null);
    sayIfNoGpus(terminal, view);
  });
}

async function clusterGpus(json: boolean, { env, terminal }: Context): Promise<Outcome> {
  const cluster = await (await import("../../kubernetes/inventory")).readCluster(env);
  const live = cluster.devices.filter(({ state }) => state === "active");
  if (json) terminal.json(cluster.gpus);
  else await printGpus(terminal, cluster.gpus, live);
  terminal.say(...cluster.notes);
}

export const gpus = command({
  name: "gpus",
  summary: "List the GPUs, and how full each is",
  flags: { ...CLUSTER_FLAG, ...JSON_FLAG },
  examples: [
    ["gpus", "Each GPU with its occupancy"],
    ["gpus --json", "With every type, and how many more of it fit"],
    ["gpus --cluster", "The GPUs of every host of a Kubernetes cluster"],
  ],
  run: ({ cluster, json }, context) => (cluster ? clusterGpus : hostGpus)(json, context),
});
