import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { Failure } from "../../model/errors";
import { quote, shellQuoted } from "../../model/text";
import { PVE } from "./config";
import { digestOf } from "./config-files";
import { sectionsOf } from "./properties";
import { pve } from "./qm";

/** `install` writes this. The snippets call it, so that they outlast upgrades and suit every node. */
export const HOOK = "/etc/vgpuctl/proxmox-hook";

const SHARED_TYPES = ["nfs", "cifs", "cephfs", "glusterfs"];

export const isOurSnippet = (volume: string | null): volume is string =>
  /:snippets\/vgpuctl(-[0-9a-f]{12})?\.sh$/.test(volume ?? "");

const pathOf = async (host: Host, volume: string): Promise<string> =>
  (await pve(host, "pvesm", ["path", volume], { readOnly: true })).trim();

interface Storage {
  readonly name: string;
  /** Where its snippets are; null for one without files. */
  readonly folder: string | null;
  readonly isShared: boolean;
  readonly isOnEveryNode: boolean;
}

function storagesOf(files: Files): Storage[] {
  return sectionsOf(files.text(`${PVE}/storage.cfg`)).map((section) => {
    const [, type = "", name = ""] = /^(\w+):\s*(\S+)/.exec(section) ?? [];
    const path = /^\s+path\s+(.*\S)/m.exec(section)?.[1];
    const below = /^\s+content-dirs\s+(?:.*,)?snippets=\/?([^,\s]+)/m.exec(section)?.[1] ?? "snippets";
    const isShared = SHARED_TYPES.includes(type) || /^\s+shared(\s+1)?\s*$/m.test(section);
    return { name, folder: path ? `${path}/${below}` : null, isShared, isOnEveryNode: !/^\s+nodes\s/m.test(section) };
  });
}

const suffixFor = (wrapped: string | null): string => (wrapped === null ? "" : `-${digestOf(wrapped).slice(0, 12)}`);

/** The script that a wrapper was made for, by the digest in the wrapper's name. Undefined if this node lacks it. */
function findWrapped(files: Files, wrapper: string): { volume: string; path: string } | undefined {
  const scripts = storagesOf(files).flatMap(({ name, folder }) =>
    (folder === null ? [] : files.list(folder)).map((file) => ({
      volume: `${name}:snippets/${file}`,
      path: files.path(`${folder}/${file}`),
    })),
  );
  return scripts.find(({ volume }) => wrapper.endsWith(`${suffixFor(volume)}.sh`));
}

/** One of our snippets that this node's storage lacks. Null if it is there, or the script that it wraps is not. */
export function missingSnippet(files: Files, volume: string): Hookscript | null {
  const [name, script] = volume.split(":snippets/");
  const { folder = null, isShared = false } = storagesOf(files).find((storage) => storage.name === name) ?? {};
  const file = `${folder}/${script}`;
  if (!isOurSnippet(volume) || folder === null || files.exists(file)) return null;
  // A share that is not mounted yet is an empty folder.
  if (isShared && !files.exists(folder)) return null;
  const theirs = script === "vgpuctl.sh" ? null : findWrapped(files, volume);
  return theirs === undefined ? null : { volume, file, content: snippet(files.path(HOOK), theirs) };
}

export function saveSnippet(files: Files, { file, content }: Hookscript): void {
  if (files.bytes(file)?.toString() !== content) files.save(file, content, 0o755);
}

/** A VM cannot start on a node that lacks its hookscript, so the best storage is one that all nodes have, and share. */
async function snippetStorage(host: Host): Promise<string> {
  const table = await pve(host, "pvesm", ["status", "--content", "snippets"], { readOnly: true });
  const active = [...table.matchAll(/^\s*(\S+)\s+\S+\s+active\b/gm)].map(([, name]) => name);
  const everywhere = storagesOf(host.files).filter((each) => each.isOnEveryNode && active.includes(each.name));
  const name = (everywhere.find(({ isShared }) => isShared) ?? everywhere[0])?.name ?? active[0];
  if (name !== undefined) return name;
  throw new Failure(
    "failed",
    "Proxmox has no active storage with snippets, where the VM's hookscript must be.\n" +
      "Add Snippets to the content of one, under Datacenter > Storage, and try again.",
  );
}

/** A VM has only one hookscript, so ours calls the one that it had. That one may refuse the start first. */
function snippet(hook: string, theirs: { volume: string; path: string } | null): string {
  const lines = [
    "#!/bin/sh",
    "# Written by vgpuctl attach. On a node without vgpuctl, Proxmox places the VM's vGPUs itself.",
    ...(theirs ? [`# Wraps: ${theirs.volume}`, `${shellQuoted(theirs.path)} "$@"`] : []),
    "status=$?",
    '[ "$2" = pre-start ] && [ $status != 0 ] && exit $status',
    `[ ! -x ${shellQuoted(hook)} ] || ${shellQuoted(hook)} "$1" "$2" "$PPID" || exit`,
    "exit $status",
  ];
  return `${lines.join("\n")}\n`;
}

export interface Hookscript {
  readonly volume: string;
  readonly file: string;
  readonly content: string;
}

/** The hookscript that a VM had before `attach`. */
export async function withoutOurs(host: Host, volume: string | null): Promise<string | null> {
  if (!isOurSnippet(volume)) return volume;
  if (volume.endsWith("/vgpuctl.sh")) return null;
  const wrapped = /^# Wraps: (.+)$/m.exec(host.files.text(await pathOf(host, volume)) ?? "")?.[1];
  const theirs = wrapped ?? findWrapped(host.files, volume)?.volume;
  if (theirs !== undefined) return theirs;
  throw new Failure(
    "failed",
    `${quote(volume)} is gone, and it named the VM's own hookscript. Set that again with: qm set VMID --hookscript VOLUME`,
  );
}

/** Our hookscript for a VM that has this one now. */
export async function withOurs(host: Host, current: string | null): Promise<Hookscript> {
  const { files } = host;
  const own = await withoutOurs(host, current);
  const theirs = own === null ? null : { volume: own, path: files.path(await pathOf(host, own)) };
  const volume = isOurSnippet(current) ? current : `${await snippetStorage(host)}:snippets/vgpuctl${suffixFor(own)}.sh`;
  return { volume, file: await pathOf(host, volume), content: snippet(files.path(HOOK), theirs) };
}
