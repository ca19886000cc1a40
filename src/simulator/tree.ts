import fs from "node:fs";
import path from "node:path";
import { Files } from "../host/files";

/** A host's files, with the means to write what only a kernel could. */
export class Tree extends Files {
  put(file: string, text: string): void {
    fs.mkdirSync(path.dirname(this.path(file)), { recursive: true });
    fs.writeFileSync(this.path(file), text);
  }

  /** Attributes end with a newline. Null ones are left out. */
  putAll(folder: string, attributes: Readonly<Record<string, string | number | null>>): void {
    fs.mkdirSync(this.path(folder), { recursive: true });
    for (const [name, value] of Object.entries(attributes)) {
      if (value !== null) fs.writeFileSync(this.path(`${folder}/${name}`), `${value}\n`);
    }
  }

  /** Changes a short attribute in one write, so that a reader never finds it empty. */
  update(file: string, value: string | number): void {
    fs.writeFileSync(this.path(file), `${value}\n`.padEnd(4, "\n"), { flag: "r+" });
  }

  /** A relative link, as in sysfs, so that the tree can be moved. */
  symlink(file: string, target: string): void {
    this.literalLink(file, path.relative(path.dirname(file), target));
  }

  literalLink(file: string, text: string): void {
    fs.mkdirSync(path.dirname(this.path(file)), { recursive: true });
    fs.rmSync(this.path(file), { force: true });
    fs.symlinkSync(text, this.path(file));
  }

  erase(file: string): void {
    fs.rmSync(this.path(file), { recursive: true, force: true });
  }
}
