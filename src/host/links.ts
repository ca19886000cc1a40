import fs from "node:fs";
import path from "node:path";
import { THIS_MACHINE } from "./processes";

/** As many as the kernel follows. */
const MAX_LINKS = 40;

/**
 * Where `file` leads for a process whose root is the folder `root`, as a path from that root. The kernel would look an
 * absolute link up in our own root. Null for a loop of links.
 */
export function resolveInRoot(root: string, file: string): string | null {
  const rest = file.split("/");
  let resolved = "/";
  for (let links = 0, name = rest.shift(); name !== undefined; name = rest.shift()) {
    const next = path.join(resolved, name);
    const isLink =
      THIS_MACHINE.stat(root + resolved)?.isDirectory() &&
      fs.lstatSync(root + next, { throwIfNoEntry: false })?.isSymbolicLink();
    if (!isLink) {
      resolved = next;
      continue;
    }
    if (links++ >= MAX_LINKS) return null;
    const target = THIS_MACHINE.link(root + next) ?? "";
    if (path.isAbsolute(target)) resolved = "/";
    rest.unshift(...target.split("/"));
  }
  return resolved;
}
