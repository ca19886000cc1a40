import { gpuAddress } from "../../engine/observe/lookup";
import type { DeviceView } from "../../engine/observe/views";
import { describeOwner } from "../../model/owner";
import { type DeviceFilter, listDevices, matchesFilter } from "../../operations/reports/list";
import { command, type Context, JSON_FLAG, type Outcome } from "../command";
import { sayIfNoGpus, typeLabel, withReading } from "../report";
import { CLUSTER_FLAG } from "./kubernetes";

interface ListOptions extends DeviceFilter {
  readonly json: boolean;
}

const HEADER = ["NODE", "UUID", "PROFILE", "TYPE", "ISOLATION", "GPU", "LIFETIME", "STATE", "OWNER"];

/** Only a cluster's devices have a node, and only slices an isolation. */
function rowOf(device: DeviceView & { readonly node?: string }): (string | null | undefined)[] {
  const { node, uuid, profile, isolation, gpu, lifetime, state } = device;
  const owners = device.owners.map(describeOwner).join(", ") || null;
  return [node, uuid, profile, typeLabel(device), isolation, gpu, lifetime, state, owners];
}

function whyNone({ gpus, devices }: Readonly<Record<"gpus" | "devices", readonly unknown[]>>): string | undefined {
  if (gpus.length > 0) return devices.length > 0 ? "No device matches." : "No devices yet.";
}

function listHost(query: ListOptions, context: Context): Promise<Outcome> {
  const { terminal } = context;
  return withReading(context, { recordOwners: true }, async (view) => {
    const devices = listDevices(view, query);
    if (query.json) terminal.json(devices);
    else await terminal.table(HEADER, devices.map(rowOf), whyNone(view.snapshot));
    sayIfNoGpus(terminal, view);
  });
}

async function listCluster(query: ListOptions, { env, terminal }: Context): Promise<Outcome> {
  const gpu = query.gpu === undefined ? undefined : gpuAddress(query.gpu);
  const cluster = await (await import("../../kubernetes/inventory")).readCluster(env);
  const devices = cluster.devices.filter((device) => matchesFilter(device, { ...query, gpu }));
  if (query.json) terminal.json(devices);
  else await terminal.table(HEADER, devices.map(rowOf), whyNone(cluster));
  terminal.say(...cluster.notes);
}

export const list = command({
  name: "list",
  summary: "List the devices, and which VM or container has each",
  flags: {
    profile: { value: "NAME", describe: "Only this profile's", completes: "profile" },
    gpu: { value: "ADDRESS", describe: "Only those on this GPU", completes: "gpu" },
    owner: { value: "NAME", describe: "Only this VM's or label's", completes: "vm" },
    ...CLUSTER_FLAG,
    ...JSON_FLAG,
  },
  examples: [
    ["list", "Every device, whoever made it"],
    ["list --owner desk-07 --json", "One VM's devices, for a program"],
    ["list --cluster", "The devices of every host of a Kubernetes cluster"],
  ],
  run: ({ cluster, ...args }, context) => (cluster ? listCluster : listHost)(args, context),
});
