import type { Files } from "../../host/files";
import { PVE } from "./config";
import { configText, digestOf, namingFile } from "./config-files";
import { isOurSnippet } from "./hookscript";
import { parseProperties } from "./properties";

export const CONTAINERS = `${PVE}/lxc`;

export const containerFile = (id: string): string => `${CONTAINERS}/${id}.conf`;

export const containerIds = (files: Files): string[] =>
  files.list(CONTAINERS).flatMap((name) => /^(\d+)\.conf$/.exec(name)?.[1] ?? []);

/** One `devN`. */
export interface DeviceNode {
  readonly index: number;
  readonly path: string;
  /** Such as `gid=44`. */
  readonly options: readonly string[];
}

/** A VF that vgpuctl has given a container: its lasting path, and in the next `devN` its number in this boot. */
export interface NodePair {
  readonly address: string;
  readonly link: DeviceNode;
  readonly numbered: DeviceNode;
}

export interface ContainerSettings {
  readonly values: ReadonlyMap<string, string>;
  readonly nodes: readonly DeviceNode[];
  readonly pairs: readonly NodePair[];
}

export interface ContainerConfig {
  readonly name: string;
  readonly current: ContainerSettings;
  /** With the pending changes, which the next start applies. */
  readonly next: ContainerSettings;
  /** What `lxc.mount.entry` takes from the host. */
  readonly mounts: readonly string[];
  readonly digest: string;
}

export const addressOfLink = (path: string): string | null =>
  /^\/dev\/dri\/by-path\/pci-([0-9a-f:.]+)-(?:card|render)$/.exec(path)?.[1] ?? null;

function settingsOf(values: ReadonlyMap<string, string>): ContainerSettings {
  const nodes = [...values]
    .flatMap(([key, text]): DeviceNode[] => {
      const { path, ...others } = parseProperties(text, "path");
      const options = Object.entries(others).map((option) => option.join("="));
      return /^dev\d+$/.test(key) && path ? [{ index: Number(key.slice(3)), path, options }] : [];
    })
    .sort((a, b) => a.index - b.index);
  const pairs = nodes.flatMap((link): NodePair[] => {
    const address = link.path.endsWith("-render") ? addressOfLink(link.path) : null;
    const numbered = nodes.find(({ index, path }) => index === link.index + 1 && /\/dri\/renderD\d+$/.test(path));
    return address !== null && numbered ? [{ address, link, numbered }] : [];
  });
  return { values, nodes, pairs };
}

/** Its snapshots name no device. */
function parseContainerConfig(id: string, bytes: Buffer | string): ContainerConfig {
  const [first = "", ...sections] = bytes.toString().split(/^(?=\[)/m);
  const valuesIn = (text = ""): [string, string][] =>
    [...text.matchAll(/^([a-z]\w*):[ \t]*(.*\S)/gm)].map(([, key = "", value = ""]) => [key, value]);
  const current = new Map(valuesIn(first));
  const next = new Map([...current, ...valuesIn(sections.find((text) => /^\[pve:pending\]/i.test(text)))]);
  for (const key of next.get("delete")?.split(/[\s,;]+/) ?? []) next.delete(key.replace(/^!/, ""));
  return {
    name: current.get("hostname") ?? `CT ${id}`,
    current: settingsOf(current),
    next: settingsOf(next),
    mounts: [...first.matchAll(/^lxc\.mount\.entry\s*[:=]\s*(\S+?)\/?\s/gm)].map(([, source = ""]) => source),
    digest: digestOf(bytes),
  };
}

/** Null if it has gone. */
export function readContainerConfig(files: Files, id: string): ContainerConfig | null {
  const file = containerFile(id);
  const stats = files.stat(file);
  const bytes = stats && configText(files, file, stats) !== null ? files.bytes(file) : null;
  return bytes && parseContainerConfig(id, bytes);
}

export const loadContainerConfig = (files: Files, id: string): ContainerConfig | null =>
  namingFile(files, containerFile(id), () => readContainerConfig(files, id));

export const hasOurHookscript = ({ values }: ContainerSettings): boolean =>
  isOurSnippet(values.get("hookscript") ?? null);

/** A cgroup outlasts a container that has crashed. */
export const containerRuns = (files: Files, id: string): boolean =>
  /^populated 1$/m.test(files.text(`/sys/fs/cgroup/lxc/${id}/cgroup.events`) ?? "");
