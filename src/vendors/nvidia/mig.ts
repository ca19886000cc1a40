import type { Host } from "../../host/host";
import { change, query, unlessEmpty } from "./smi";
import { type GpuInstance, parseInstances, parsePlacements, type Shape } from "./smi-output";

// GPU instances, which are the same under the vGPU driver and the ordinary one.

export const listInstances = (host: Host, address: string): Promise<GpuInstance[]> =>
  query(host, ["mig", "-i", address, "-lgi"], parseInstances);

/** Where the instances of each profile may go, by its id. */
export const listPlacements = (host: Host, address: string): Promise<Map<number, Shape>> =>
  query(host, ["mig", "-i", address, "-lgipp"], unlessEmpty(parsePlacements));

/** Makes a GPU instance with one compute instance. Returns what nvidia-smi said, and the caller checks the outcome. */
export const createInstance = (
  host: Host,
  address: string,
  { profile, start }: Pick<GpuInstance, "profile" | "start">,
): Promise<string> => change(host, ["mig", "-i", address, "-cgi", `${profile}:${start}`, "-C"]);

/** A GPU instance goes only after its compute instance. Returns what nvidia-smi said, and the caller checks the outcome. */
export async function destroyInstance(
  host: Host,
  address: string,
  id: number,
  { hasCompute = true } = {},
): Promise<string[]> {
  const said: string[] = [];
  for (const flag of hasCompute ? ["-dci", "-dgi"] : ["-dgi"])
    said.push(await change(host, ["mig", "-i", address, "-gi", `${id}`, flag]));
  return said;
}
