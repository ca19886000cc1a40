import { unique } from "../model/collections";
import type { Files } from "./files";

const NODES = "/sys/devices/system/node";
const MAX_CPUS = 8192;

/** The numbers in a list such as `0-3,^2,8`. */
export function parseRanges(list: string): number[] {
  const numbers = new Set<number>();
  for (const part of list.split(",").slice(0, MAX_CPUS)) {
    const [, without, from, to = from] = /^\s*(\^)?(\d{1,4})(?:-(\d{1,4}))?\s*$/.exec(part) ?? [];
    for (let number = Number(from); number <= Number(to); number++) numbers[without ? "delete" : "add"](number);
  }
  return [...numbers];
}

/** The one NUMA node that a VM's memory, or else its CPUs, are pinned to. */
export function pinnedNode(files: Files, nodesets: readonly string[], cpusets: readonly string[]): number | null {
  const cpus = new Set(cpusets.flatMap(parseRanges));
  const ofCpus = (): number[] =>
    files.list(NODES).flatMap((name) => {
      const used =
        /^node\d+$/.test(name) &&
        parseRanges(files.text(`${NODES}/${name}/cpulist`) ?? "").some((cpu) => cpus.has(cpu));
      return used ? Number(name.slice(4)) : [];
    });
  const nodes = nodesets.length > 0 || cpus.size === 0 ? unique(nodesets.flatMap(parseRanges)) : ofCpus();
  return nodes.length === 1 ? (nodes[0] ?? null) : null;
}
