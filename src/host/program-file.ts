import type fs from "node:fs";
import type { Files } from "./files";
import { statOnHost } from "./pod";
import { ENVIRONMENT } from "./programs";

/** Null for a program that is not installed. In a pod, `onHost` must be as it is when the program is run. */
export function programFile(files: Files, name: string, { onHost = true } = {}): fs.Stats | null {
  const stat = (file: string): fs.Stats | null => (onHost ? statOnHost(files, file) : files.stat(file));
  return ENVIRONMENT.PATH.split(":").flatMap((folder) => stat(`${folder}/${name}`) ?? [])[0] ?? null;
}
