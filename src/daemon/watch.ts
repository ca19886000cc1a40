import fs from "node:fs";
import path from "node:path";
import { type FSWatcher, watch } from "chokidar";
import type { Files } from "../host/files";
import { PATHS } from "../host/host";
import { HYPERVISORS } from "../platforms";
import { messageOf } from "../model/errors";

export interface Listeners {
  /** A profile or config.yaml. */
  edited(): void;
  /** udev, or a VM's definition. */
  changed(): void;
  failed(message: string): void;
}

/** Watches ordinary files. The kernel's changes to sysfs fire no watcher, so udev touches a file for them. */
export async function watchHost(files: Files, listeners: Listeners): Promise<() => Promise<void>> {
  const settings = files.path(path.dirname(PATHS.config));
  fs.mkdirSync(settings, { recursive: true });
  files.makeFolder(PATHS.runFolder, 0o700);
  const follow = (folder: string, depth: number, listener: () => void): FSWatcher =>
    watch(folder, { ignoreInitial: true, depth, atomic: false }).on("all", listener);
  const watchers = [follow(settings, 1, () => listeners.edited())];
  for (const folder of HYPERVISORS.flatMap(({ folders }) => folders)) {
    if (files.exists(folder)) watchers.push(follow(files.path(folder), 0, () => listeners.changed()));
  }
  // Not chokidar, which drops a change that closely follows another.
  const udev = fs.watch(
    files.path(PATHS.runFolder),
    (_event, name) => name === path.basename(PATHS.wake) && listeners.changed(),
  );
  udev.on("error", (error) => listeners.failed(messageOf(error)));
  for (const watcher of watchers) watcher.on("error", (error) => listeners.failed(messageOf(error)));
  await Promise.all(watchers.map((watcher) => new Promise<void>((resolve) => watcher.once("ready", resolve))));
  return async () => {
    udev.close();
    await Promise.all(watchers.map((watcher) => watcher.close()));
  };
}
