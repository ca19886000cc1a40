import fs from "node:fs";
import path from "node:path";
import { errorCode } from "../model/errors";
import { hostPid, isUnmounted } from "./pod-paths";

// Anything in /sys or /proc can vanish between listing it and reading it.
const GONE = new Set(["ENOENT", "ENOTDIR", "ENODEV", "ESRCH"]);

const AS_TEXT = { encoding: "utf8" } as const;

function unlessGone<Value>(read: () => Value): Value | null {
  try {
    return read();
  } catch (error) {
    if (GONE.has(errorCode(error) ?? "")) return null;
    throw error;
  }
}

interface Link {
  readonly name: string;
  readonly target: string;
}

/** The host's files, by their usual absolute paths, under the root prefix. What is not there reads as null. */
export class Files {
  private readonly prefix: string;
  private readonly hostPid = hostPid();

  constructor(readonly root: string) {
    this.prefix = root === "/" ? "" : root;
  }

  path(file: string): string {
    const hostRoot = this.hostPid !== null && isUnmounted(file) ? `/proc/${this.hostPid}/root` : "";
    return hostRoot + this.prefix + file;
  }

  /** Without the final newline. */
  text(file: string): string | null {
    return unlessGone(() => fs.readFileSync(this.path(file), AS_TEXT).trimEnd());
  }

  bytes(file: string): Buffer | null {
    return unlessGone(() => fs.readFileSync(this.path(file)));
  }

  head(file: string, length: number): Buffer | null {
    return unlessGone(() => readHead(this.path(file), length));
  }

  list(folder: string): string[] {
    return unlessGone(() => fs.readdirSync(this.path(folder)))?.sort() ?? [];
  }

  link(file: string): string | null {
    return unlessGone(() => fs.readlinkSync(this.path(file), AS_TEXT));
  }

  /** A folder's links whose targets start so. Over /proc this is the hottest loop there is, hence its shape. */
  links(folder: string, prefix: string): Link[] {
    const absolute = `${this.path(folder)}/`;
    const names = unlessGone(() => fs.readdirSync(absolute)) ?? [];
    const found: Link[] = [];
    for (const name of names) {
      try {
        const target = fs.readlinkSync(absolute + name, AS_TEXT);
        if (target.startsWith(prefix)) found.push({ name, target });
      } catch (error) {
        // Any user can open a file whose path is too long to be told.
        if (!GONE.has(errorCode(error) ?? "") && errorCode(error) !== "ENAMETOOLONG") throw error;
      }
    }
    return found;
  }

  /** The last part of a link's target: a driver's name, a group's number. */
  linkName(file: string): string | null {
    const target = this.link(file);
    return target === null ? null : path.basename(target);
  }

  /** The path with every link followed, still without the prefix. */
  resolve(file: string): string | null {
    return unlessGone(() => fs.realpathSync.native(this.path(file)))?.slice(this.prefix.length) ?? null;
  }

  stat(file: string): fs.Stats | null {
    return unlessGone(() => fs.statSync(this.path(file), { throwIfNoEntry: false })) ?? null;
  }

  exists(file: string): boolean {
    return fs.existsSync(this.path(file));
  }

  makeFolder(folder: string, mode = 0o755): void {
    fs.mkdirSync(path.dirname(this.path(folder)), { recursive: true });
    fs.mkdirSync(this.path(folder), { recursive: true, mode });
  }

  /** Whole or not at all, and on the disk when it returns. */
  save(file: string, content: string | Buffer, mode = 0o644): void {
    const target = this.path(file);
    const draft = path.join(path.dirname(target), `.${path.basename(target)}.${process.pid}`);
    fs.mkdirSync(path.dirname(target), { recursive: true });
    try {
      fs.writeFileSync(draft, content, { mode, flush: true });
      fs.renameSync(draft, target);
    } finally {
      fs.rmSync(draft, { force: true });
    }
    this.flush(path.dirname(file));
  }

  /** Has a file's content, or a folder's entries, on the disk when it returns. */
  flush(file: string): void {
    const fd = unlessGone(() => fs.openSync(this.path(file), "r"));
    if (fd === null) return;
    try {
      fs.fsyncSync(fd);
    } finally {
      fs.closeSync(fd);
    }
  }

  /** The room on the filesystem that has a folder, or that would have it. */
  freeBytes(folder: string): number {
    const stats = unlessGone(() => fs.statfsSync(this.path(folder)));
    return stats ? stats.bavail * stats.bsize : this.freeBytes(path.dirname(folder));
  }

  /** Whether the filesystem that has a folder, or that would have it, is mounted read-only. */
  isReadOnly(folder: string): boolean {
    try {
      fs.accessSync(this.path(folder), fs.constants.W_OK);
      return false;
    } catch (error) {
      return errorCode(error) === "ENOENT" && folder !== "/"
        ? this.isReadOnly(path.dirname(folder))
        : errorCode(error) === "EROFS";
    }
  }

  remove(file: string): void {
    fs.rmSync(this.path(file), { force: true });
  }
}

/** At most `length` bytes, so that a huge or endless file costs nothing. */
export function readHead(file: string | number, length: number): Buffer {
  const fd = typeof file === "number" ? file : fs.openSync(file, "r");
  try {
    const buffer = Buffer.allocUnsafe(length);
    let filled = 0;
    for (let got = -1; got !== 0 && filled < length; filled += got)
      got = fs.readSync(fd, buffer, filled, length - filled, null);
    return Buffer.from(buffer.subarray(0, filled));
  } finally {
    if (fd !== file) fs.closeSync(fd);
  }
}
