import path from "node:path";

/** A file that ships with vgpuctl. This module is one folder deep in the bundle, and two in the source. */
export function packageFile(name: string): string {
  return path.join(__dirname, path.basename(__dirname) === "dist" ? ".." : "../..", name);
}
