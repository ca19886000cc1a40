import fs from "node:fs";
import path from "node:path";
import type { Files } from "../../host/files";
import { PATHS } from "../../host/host";
import { HOST_PID } from "../../host/pod-paths";
import { variablesOf } from "../../model/slice-variables";
import type { Slice } from "./notes";

// A profile's `env` may hold a secret, and a slice can outlast its profile, or the mode that its file had.

function isPublic(files: Files, file: string): boolean {
  const allows = (each: string, bit: number): boolean => ((files.stat(each)?.mode ?? 0) & bit) !== 0;
  const real = files.resolve(file);
  if (real === null || !files.stat(real)?.isFile() || !allows(real, fs.constants.S_IROTH)) return false;
  for (let folder = path.dirname(real); folder !== "/"; folder = path.dirname(folder))
    if (!allows(folder, fs.constants.S_IXOTH)) return false;
  return true;
}

/** The slices whose variables are not all in one profile that every user can read already. */
export function slicesWithSecrets(files: Files, slices: readonly Slice[]): Slice[] {
  const withVariables = slices.filter(({ attributes }) => attributes.length > 0);
  // What a pod's files allow says nothing of the host's users.
  if (withVariables.length === 0 || process.env[HOST_PID]) return withVariables;
  const texts = files
    .list(PATHS.profiles)
    .map((name) => `${PATHS.profiles}/${name}`)
    .flatMap((file) => (isPublic(files, file) ? (files.head(file, 2 ** 20)?.toString() ?? []) : []));
  const isIn = (text: string, { attributes }: Slice): boolean =>
    variablesOf(attributes).every(([name, value]) => text.includes(name) && text.includes(value));
  return withVariables.filter((slice) => !texts.some((text) => isIn(text, slice)));
}
