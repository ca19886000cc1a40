import { present } from "../model/collections";
import type { DormantGpu, SchemeName } from "../model/gpu";
import { compareText } from "../model/text";
import { mdev } from "./mdev";
import type { Found, Scheme, Survey } from "./scheme";

const SCHEMES: readonly Scheme[] = [mdev];

export function schemeNamed(name: SchemeName): Scheme {
  return present(SCHEMES.find((scheme) => scheme.names.includes(name)));
}

function dormantGpu({ pci }: Survey, address: string): DormantGpu {
  const driver = pci.driver(address);
  const why =
    driver === null
      ? "has no driver"
      : pci.vfCounts(address)?.enabled === 0
        ? "offers no vGPUs, and has its VFs off"
        : `offers no vGPUs under the driver ${driver}`;
  return { ...pci.card(address), why };
}

/** Every GPU of the host, each under the first scheme that knows it. */
export function discover(survey: Survey): Found {
  const taken = new Set<string>();
  const all = SCHEMES.map((scheme) => {
    const found = scheme.discover(survey, taken);
    for (const { address } of found.dormant) taken.add(address);
    for (const { address, vfs } of found.gpus) for (const name of [address, ...(vfs ?? [])]) taken.add(name);
    return found;
  });
  const others = survey.pci.otherGpus(taken).map((address) => dormantGpu(survey, address));
  const byAddress = (a: { address: string }, b: { address: string }): number => compareText(a.address, b.address);
  return {
    gpus: all.flatMap(({ gpus }) => gpus).sort(byAddress),
    dormant: [...all.flatMap(({ dormant }) => dormant), ...others].sort(byAddress),
    devices: all.flatMap(({ devices }) => devices),
    facts: new Map(all.flatMap(({ facts }) => [...facts])),
  };
}
