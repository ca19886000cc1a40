import fs from "node:fs";
import { type Files, readHead } from "../host/files";
import { type Host, PATHS } from "../host/host";
import { groupBy, present } from "../model/collections";
import { type Config, DEFAULT_CONFIG } from "../model/config";
import { errorCode, Failure, rethrowIfBug } from "../model/errors";
import {
  findProfile,
  formatProblem,
  MAX_FILE_BYTES,
  noSuchProfile,
  type Problem,
  type Profile,
  type ProfileSet,
} from "../model/profile";
import { RELEASE } from "../model/release";
import { printable, quote } from "../model/text";
import type { Memos } from "../state/store";

// The parsers, with zod and yaml, take as long to load as Node itself, so only commands that need them do.
const parsers = (): Promise<typeof import("./parse")> => import("./parse");

const UNREADABLE: Readonly<Record<string, string>> = {
  ENOENT: "there is no such file",
  EACCES: "it may not be read",
  EISDIR: "it is a folder",
};

/** A file's bytes, one more than the limit at most; `-` is standard input. */
export function readInput(file: string, limit = MAX_FILE_BYTES): Buffer | Problem {
  try {
    return readHead(file === "-" ? 0 : file, limit + 1);
  } catch (error) {
    const code = errorCode(error);
    if (code === null) throw error;
    return { file, line: null, message: `${UNREADABLE[code] ?? `it cannot be read (${code})`}.` };
  }
}

/** Reads a file that a command can do nothing without, so that a problem with it is bad usage. */
export function requireInput(file: string, limit?: number): Buffer {
  const input = readInput(file, limit);
  if (!Buffer.isBuffer(input)) throw new Failure("usage", formatProblem(input));
  return input;
}

/** Editors keep their drafts and locks in hidden files. */
export const isProfileFile = (name: string): boolean => /^[^.#].*\.ya?ml$/i.test(name);

export function profileFilesIn(folder: string): string[] {
  return fs
    .readdirSync(folder)
    .filter(isProfileFile)
    .sort()
    .map((name) => `${folder}/${name}`);
}

/** Two profiles of one name are both set aside, so that the order of files decides nothing. */
export async function loadProfileFiles(
  files: readonly string[],
  inputs = files.map((file) => readInput(file)),
): Promise<ProfileSet> {
  const sets: ProfileSet[] = [];
  for (const [index, file] of files.entries()) {
    const input = present(inputs[index]);
    sets.push(
      Buffer.isBuffer(input) ? (await parsers()).parseProfiles(file, input) : { profiles: [], problems: [input] },
    );
  }
  const named = [
    ...groupBy(
      sets.flatMap((set) => set.profiles),
      ({ name }) => name.toLowerCase(),
    ).values(),
  ];
  const twins = named.flatMap(([first, ...others]) =>
    others.map(({ name, source }) => {
      const { file, line } = present(first).source;
      return {
        ...source,
        message: `there is another profile ${quote(name)}, at ${printable(file)}:${line}. Rename one.`,
      };
    }),
  );
  return {
    profiles: named.flatMap((same) => (same.length === 1 ? same : [])),
    problems: [...sets.flatMap((set) => set.problems), ...twins],
  };
}

const CACHE = `${PATHS.runFolder}/profiles.json`;

/** Raise it when `Profile` changes its shape. */
const CACHE_VERSION = 4;

/** Spares a command from loading the parsers while no file has changed. */
async function loadCached(files: Files, names: readonly string[]): Promise<ProfileSet> {
  const inputs = names.map((file) => readInput(file));
  const key = JSON.stringify([
    CACHE_VERSION,
    RELEASE,
    names,
    inputs.map((input) => (Buffer.isBuffer(input) ? input.toString("latin1") : input)),
  ]);
  const [cachedKey, cached] = files.text(CACHE)?.split("\n") ?? [];
  if (cachedKey === key && cached) return JSON.parse(cached) as ProfileSet;
  const set = await loadProfileFiles(names, inputs);
  try {
    files.makeFolder(PATHS.runFolder, 0o700);
    files.save(CACHE, `${key}\n${JSON.stringify(set)}`, 0o600);
  } catch (error) {
    // With /run full or read-only, the next command parses again.
    rethrowIfBug(error);
  }
  return set;
}

/** A missing folder is a problem, not an empty set: it may be a disk that is not mounted. */
export async function loadProfiles({ files }: Host, { cached = false } = {}): Promise<ProfileSet> {
  const folder = files.path(PATHS.profiles);
  let names: string[];
  try {
    names = profileFilesIn(folder);
  } catch (error) {
    const code = errorCode(error);
    const cause = code === "ENOENT" ? "is missing. Create it, and put profiles there" : `cannot be read (${code})`;
    return { profiles: [], problems: [{ file: folder, line: null, message: `the profiles folder ${cause}.` }] };
  }
  // Opening a pipe would wait for ever, under the lock.
  const isSpecial = (file: string): boolean => fs.existsSync(file) && !fs.statSync(file).isFile();
  const plain = names.filter((file) => !isSpecial(file));
  const set = await (cached ? loadCached(files, plain) : loadProfileFiles(plain));
  const special = names.filter(isSpecial).map((file) => ({ file, line: null, message: "it is not a plain file." }));
  return { ...set, problems: [...special, ...set.problems] };
}

export function requireProfile(declared: ProfileSet, name: string): Profile {
  const profile = findProfile(declared.profiles, name.trim());
  if (profile) return profile;
  throw new Failure("usage", `There is ${noSuchProfile(declared, name)}`);
}

export interface LoadedConfig {
  readonly config: Config;
  readonly problems: readonly Problem[];
  /** What to remember as the last valid one. */
  readonly memo: Memos["config"];
}

/** While config.yaml is broken, its last valid form stands in: an ignored GPU stays ignored. */
export async function loadConfig({ files }: Pick<Host, "files">, last: Memos["config"] | null): Promise<LoadedConfig> {
  const file = files.path(PATHS.config);
  const read = async (bytes: Buffer): Promise<LoadedConfig> => {
    const text = bytes.toString();
    if (last?.text === text && last.release === RELEASE) return { config: last.config, problems: [], memo: last };
    const parsed = text === "" ? { config: DEFAULT_CONFIG, problems: [] } : (await parsers()).parseConfig(file, bytes);
    return { ...parsed, memo: { text, release: RELEASE, config: parsed.config } };
  };
  const exists = files.exists(PATHS.config);
  const bytes = exists ? readInput(file) : Buffer.alloc(0);
  // An editor empties the file for a moment, and that must not free an ignored GPU.
  const emptied = exists && Buffer.isBuffer(bytes) && bytes.length === 0 && last?.text;
  const input = emptied ? { file, line: 1, message: "the file is empty. To drop its settings, delete it." } : bytes;
  const loaded = Buffer.isBuffer(input) ? await read(input) : { problems: [input], config: null };
  if (loaded.config && loaded.problems.length === 0) return loaded;
  return { ...(await read(Buffer.from(last?.text ?? ""))), problems: loaded.problems };
}
