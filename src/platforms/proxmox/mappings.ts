import type { Files } from "../../host/files";
import { Failure } from "../../model/errors";
import { quote } from "../../model/text";
import { PVE } from "./config";
import { namingFile } from "./config-files";
import { parsePciIds, parseProperties, sectionsOf } from "./properties";

export const MAPPINGS = `${PVE}/mapping/pci.cfg`;

/** One alternative of a mapping. */
export interface MapEntry {
  readonly node: string;
  readonly ids: readonly string[];
  /** As it stands in the file. */
  readonly text: string;
}

/** Each mapping's alternatives on all nodes, in the order in which Proxmox tries them. */
export type Mappings = ReadonlyMap<string, readonly MapEntry[]>;

export function parseMappings(text: string): Mappings {
  const mappings = new Map<string, MapEntry[]>();
  let entries: MapEntry[] = [];
  for (const [index, line] of text.split("\n").entries()) {
    const [, key = "", value = ""] = /^(\S+)\s*(.*)$/s.exec(line.trim()) ?? [];
    if (key === "" || key.startsWith("#")) continue;
    if (value === "" && !/^[ \t]/.test(line)) mappings.set(key, (entries = []));
    if (key !== "map") continue;
    const { node, path = "" } = parseProperties(value);
    const ids = parsePciIds(path);
    if (!node || !ids) throw new Failure("usage", `line ${index + 1} is not a whole setting (${quote(line.trim())})`);
    entries.push({ node, ids, text: value });
  }
  return mappings;
}

/** This host's name in the cluster. */
export const nodeName = (files: Files): string | null => files.linkName(`${PVE}/local`);

/** The mappings with this node's alternatives only, or with those of all nodes if its name is not known. */
export function localMappings(files: Files): Mappings {
  const node = nodeName(files);
  const all = [...parseMappings(files.text(MAPPINGS) ?? "")];
  return new Map(all.map(([id, entries]) => [id, entries.filter((entry) => node === null || entry.node === node)]));
}

export const loadMappings = (files: Files): Mappings => namingFile(files, MAPPINGS, () => localMappings(files));

/** The settings of a mapping other than its alternatives, such as `description`. */
export function settingsOfMapping(text: string, id: string): Map<string, string> {
  const section = sectionsOf(text).find((each) => each.split(/\s/, 1)[0] === id) ?? "";
  const lines = [...section.matchAll(/^[ \t]+(\S+)[ \t]+(.*\S)/gm)];
  return new Map(lines.flatMap(([, key = "", value = ""]) => (key === "map" ? [] : [[key, value]])));
}
