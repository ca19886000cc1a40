import type { Files } from "../host/files";
import { type Host, PATHS } from "../host/host";
import { Failure } from "../model/errors";

/** Where entries are kept that outlast a boot: what a program could tell only at the time. */
export const LASTING = PATHS.stateFolder;

/** Entries' texts by their files, for readers that must write nothing. Null is one that has been removed. */
const inMemory = new WeakMap<Files, Map<string, string | null>>();

/** The entries that could not be read, by their files, for readers that go on without them. */
const passedOver = new WeakMap<Files, Map<string, UnreadableEntry>>();

/** From now on, what is written through `files` is seen through them alone, and never reaches the disk. */
export function keepEntriesInMemory(files: Files, madeFrom?: Files): void {
  inMemory.set(files, new Map());
  const passed = madeFrom && passedOver.get(madeFrom);
  if (passed) passedOver.set(files, passed);
}

/** An entry that is damaged, or that another release has written. */
export class UnreadableEntry extends Failure {
  constructor(
    readonly file: string,
    readonly problem: string,
    readonly fix: string,
  ) {
    super("failed", `${file} ${problem}. ${fix}.`);
  }
}

/** From now on, an entry that cannot be read through `files` counts as missing. Only a report may go by that. */
export function passOverUnreadableEntries(files: Files): void {
  passedOver.set(files, new Map());
}

/** Those that have been passed over so far. */
export const unreadableEntries = (files: Files): UnreadableEntry[] => [...(passedOver.get(files)?.values() ?? [])];

const VERSION = 1;
const UNVERSIONED: [problem: string, fix: string] = [
  "is from vgpuctl 0.1.0",
  "Reboot, or go by way of 0.2.0, and keep that until it has rewritten or removed this file",
];

/** One kind of entry. `name` is part of its files' names, and so never changes. */
export interface EntryKind<Value> {
  readonly name: string;
  /** It only saves asking a program again, so an entry that cannot be read counts as missing. */
  readonly isCache?: boolean;
  /** Never set. It ties the kind to the type of its values. */
  readonly value?: Value;
}

/**
 * What vgpuctl has done to the host, or learned from a program, in this boot. An entry is written before the change
 * that it describes, so that the next command can undo one that a crash cut short.
 */
export class BootState {
  private names: Set<string> | undefined;

  constructor(
    private readonly files: Files,
    readonly readable = true,
    private readonly home: string = PATHS.runFolder,
  ) {}

  /** Without root it is empty, and is not read. */
  static of({ files, privileged }: Pick<Host, "files" | "privileged">, home?: string): BootState {
    return new BootState(files, privileged, home);
  }

  /** The subjects that have an entry of this kind. */
  subjects({ name: kind }: EntryKind<unknown>): string[] {
    return [...this.listed()].flatMap((name) => (name.startsWith(`${kind}@`) ? name.slice(kind.length + 1) : []));
  }

  all<Value>(kind: EntryKind<Value>): Value[] {
    return this.subjects(kind).flatMap((subject) => this.read(kind, subject) ?? []);
  }

  read<Value>(kind: EntryKind<Value>, subject: string): Value | null {
    if (!this.listed().has(`${kind.name}@${subject}`)) return null;
    const file = this.fileOf(kind, subject);
    const text = inMemory.get(this.files)?.get(file) ?? this.files.text(file);
    if (text === null) return null;

    const orReboot = this.home === LASTING ? "" : ", or reboot";
    let trouble: typeof UNVERSIONED = ["is damaged", `Delete it${orReboot}`];
    try {
      const { version, value } = JSON.parse(text) as { version?: number; value: Value };
      if (version === VERSION) return value;
      trouble = version === undefined ? UNVERSIONED : ["is from a newer vgpuctl", `Upgrade vgpuctl${orReboot}`];
    } catch {
      // It is not JSON.
    }
    if (kind.isCache) return null;
    const unreadable = new UnreadableEntry(this.files.path(file), ...trouble);
    if (passedOver.get(this.files)?.set(file, unreadable)) return null;
    throw unreadable;
  }

  write<Value>(kind: EntryKind<Value>, subject: string, value: Value): void {
    const [file, text] = [this.fileOf(kind, subject), JSON.stringify({ version: VERSION, value })];
    this.names = undefined;
    if (inMemory.get(this.files)?.set(file, text)) return;
    this.files.makeFolder(this.home, 0o700);
    this.files.save(file, text, 0o600);
  }

  remove(kind: EntryKind<unknown>, subject: string): void {
    const file = this.fileOf(kind, subject);
    this.names = undefined;
    if (!inMemory.get(this.files)?.set(file, null)) this.files.remove(file);
  }

  private listed(): Set<string> {
    if (this.names) return this.names;
    const folder = `${this.home}/notes`;
    const names = new Set(this.readable ? this.files.list(folder) : []);
    for (const [file, text] of inMemory.get(this.files) ?? []) {
      if (file.startsWith(folder)) names[text === null ? "delete" : "add"](file.slice(folder.length + 1));
    }
    return (this.names = names);
  }

  private fileOf({ name }: EntryKind<unknown>, subject: string): string {
    return `${this.home}/notes/${name}@${subject}`;
  }
}
