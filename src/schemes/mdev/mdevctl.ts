import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { complaint } from "../../host/programs";
import { MDEV_DEVICES } from "../../host/vfio";
import type { Attribute } from "../../model/attribute";
import { groupBy } from "../../model/collections";
import { errorCode, Failure } from "../../model/errors";
import type { Problem } from "../../model/profile";
import { parseUuid } from "../../model/uuid";

const FOLDER = "/etc/mdevctl.d";
const MAX_BYTES = 64 * 1024;

/** A device that mdevctl has defined. One UUID may be defined under several parents. */
export interface Definition {
  readonly file: string;
  readonly uuid: string;
  readonly parent: string;
  readonly type: string;
  readonly auto: boolean;
  readonly attributes: readonly Attribute[];
}

const isMap = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** The definition's content, or what is wrong with it. */
function parse(bytes: Buffer): Pick<Definition, "type" | "auto" | "attributes"> | string {
  if (bytes.length > MAX_BYTES) return `it is larger than ${MAX_BYTES / 1024} KiB`;
  const text = new TextDecoder().decode(bytes).trim();
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    return text === "" ? "it is empty" : "it is not valid JSON";
  }
  if (!isMap(json) || typeof json.mdev_type !== "string" || !/^\w[\w.:-]*$/.test(json.mdev_type.trim()))
    return "it names no mdev_type";
  const { attrs } = json;
  const start = typeof json.start === "string" ? json.start.trim().toLowerCase() : json.start;
  if (start && start !== "auto" && start !== "manual") return "its start is neither auto nor manual";
  const maps: unknown[] = [attrs ?? []].flat();
  const pairs = maps.flatMap((map) => (isMap(map) ? Object.entries(map) : []));
  if (!maps.every(isMap) || pairs.some(([, value]) => typeof value === "object"))
    return "its attrs are not a list of keys and values";
  const attributes = pairs.map(([key, value]): Attribute => [key, String(value).replace(/\n$/, "")]);
  return { type: json.mdev_type.trim(), auto: start === "auto", attributes };
}

export function readDefinitions(files: Files): { definitions: Definition[]; broken: Problem[] } {
  const definitions: Definition[] = [];
  const broken: Problem[] = [];
  const attempt = (file: string, read: () => string | null): void => {
    let cause: string | null;
    try {
      cause = read();
    } catch (error) {
      cause = `it cannot be read (${errorCode(error)})`;
    }
    if (cause !== null) broken.push({ file: files.path(file), line: null, message: `${cause}.` });
  };
  const readFile = (parent: string, name: string): string | null => {
    const file = `${FOLDER}/${parent}/${name}`;
    const uuid = parseUuid(name);
    if (uuid === null) return "its name is not a UUID";
    const content = files.stat(file)?.isFile()
      ? parse(files.head(file, MAX_BYTES + 1) ?? Buffer.alloc(0))
      : "it is not a file";
    if (typeof content === "string") return content;
    definitions.push({ file, uuid, parent: parent.toLowerCase(), ...content });
    return null;
  };
  attempt(FOLDER, () => {
    for (const parent of files.list(FOLDER).filter((name) => name !== "scripts.d")) {
      for (const name of files.list(`${FOLDER}/${parent}`))
        attempt(`${FOLDER}/${parent}/${name}`, () => readFile(parent, name));
    }
    return null;
  });
  return { definitions, broken };
}

export const mdevExists = (files: Files, uuid: string): boolean => files.exists(`${MDEV_DEVICES}/${uuid}`);

/** Has mdevctl start those of the UUIDs that it has defined. Its callouts may call vgpuctl, so hold no lock. */
export async function startDefined(host: Host, uuids: readonly string[]): Promise<void> {
  const { files } = host;
  const absent = uuids.filter((uuid) => !mdevExists(files, uuid));
  const wanted =
    absent.length === 0 ? [] : readDefinitions(files).definitions.filter(({ uuid }) => absent.includes(uuid));
  for (const [uuid, definitions] of groupBy(wanted, (definition) => definition.uuid)) {
    const errors: string[] = [];
    for (const { parent } of definitions) {
      if (mdevExists(files, uuid)) break;
      errors.push(complaint(await host.run("mdevctl", ["start", "--uuid", uuid, "--parent", parent])));
    }
    if (!mdevExists(files, uuid)) throw new Failure("noRoom", `mdevctl could not start ${uuid}: ${errors.join("; ")}`);
  }
}

/** Defines a device that starts at boot, in place of any other definition of its UUID. Returns its file. */
export function writeDefinition(
  files: Files,
  { uuid, parent, type, attributes }: Omit<Definition, "file" | "auto">,
  others: readonly Definition[],
): string {
  const file = `${FOLDER}/${parent}/${uuid}`;
  // NVIDIA's driver drops the last byte of a value, taking it for a newline, and mdevctl adds none.
  const attrs = attributes.map(([path, value]) => ({ [path]: `${value}\n` }));
  files.save(file, `${JSON.stringify({ mdev_type: type, start: "auto", attrs }, null, 2)}\n`);
  for (const other of others) if (other.uuid === uuid && other.file !== file) files.remove(other.file);
  return file;
}
