import path from "node:path";
import type { Files } from "./files";
import { resolveInRoot } from "./links";

// What decides whether a library can be preloaded into a container. Its own mounts are not seen from a hook.

export interface Image {
  /** Its only C library is musl, whose loader does not read /etc/ld.so.preload. */
  readonly isMusl: boolean;
  /** The text of its own /etc/ld.so.preload. */
  readonly preload: string;
}

export const MAX_PRELOAD_BYTES = 4096;

function within(files: Files, root: string, file: string): string | null {
  const resolved = resolveInRoot(files.path(root), file);
  return resolved === null ? null : root + resolved;
}

/** `root` is the folder of the container's root filesystem. One that cannot be seen has nothing. */
export function readImage(files: Files, root: string): Image {
  function list(folder: string): string[] {
    const found = within(files, root, folder);
    return found === null ? [] : files.list(found).map((name) => `${folder}/${name}`);
  }
  const inLib = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].flatMap(list);
  // Debian can have musl beside glibc. Alpine's gcompat has a libc.so.6 too, but that leads to a library of its own.
  const isGlibc = (file: string): boolean =>
    file.endsWith("/libc.so.6") && /\/libc(\.so\.6|-[\d.]+\.so)$/.test(within(files, root, file) ?? "");
  const isMusl =
    inLib.some((file) => path.basename(file).startsWith("ld-musl-")) &&
    ![...inLib, ...inLib.filter((file) => file.includes("-linux-gnu")).flatMap(list)].some(isGlibc);

  const own = within(files, root, "/etc/ld.so.preload");
  const bytes = own !== null && files.stat(own)?.isFile() ? files.head(own, MAX_PRELOAD_BYTES) : null;
  return { isMusl, preload: bytes?.toString().replaceAll("\0", "") ?? "" };
}
