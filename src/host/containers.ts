import fs from "node:fs";
import path from "node:path";
import { variableOfDevice } from "../model/container-edits";
import { errorCode, Failure, messageOf } from "../model/errors";
import type { Files } from "./files";
import { type Image, readImage } from "./image";
import { cgroupOf } from "./process-tree";
import { parentOf, readProcess } from "./processes";

// What can be learned of a container from an OCI hook. Its engine waits for the hook, and so cannot be asked.

/** What a runtime gives a hook on its standard input. */
export interface ContainerState {
  readonly id: string;
  /** 0 once the container has stopped. */
  readonly pid: number;
  readonly bundle: string;
  readonly annotations: Readonly<Record<string, unknown>>;
}

function objectIn(text: string | undefined): Record<string, unknown> {
  try {
    return { ...(JSON.parse(text ?? "") as object) };
  } catch {
    return {};
  }
}

export function parseContainerState(text: string): ContainerState {
  const { id, pid = 0, bundle, annotations } = objectIn(text);
  if (typeof id !== "string" || !/^[\w+.-]{1,1024}$/.test(id) || !Number.isSafeInteger(pid))
    throw new Failure("usage", "Standard input must be a container's state, as an OCI runtime gives it to a hook.");
  return {
    id,
    pid: pid as number,
    bundle: typeof bundle === "string" ? bundle : "",
    annotations: { ...(annotations as object) },
  };
}

const MAX_JSON_BYTES = 4 * 2 ** 20;

const objectAt = (files: Files, file: string): Record<string, unknown> =>
  objectIn(files.stat(file)?.isFile() ? files.head(file, MAX_JSON_BYTES)?.toString() : undefined);

export interface BundleMount {
  readonly destination: string;
  readonly source: string;
  readonly type: string;
  readonly options: readonly string[];
}

/** What the engine has told the runtime to give a container. One that cannot be read has nothing. */
export interface Bundle {
  /** Of its first process, as `NAME=VALUE`. */
  readonly env: readonly string[];
  /** In the order in which they are made. */
  readonly mounts: readonly BundleMount[];
  readonly deviceNodes: readonly string[];
  /** It may make and open any device node. */
  readonly hasAllDevices: boolean;
  /** The programs of its prestart hooks. */
  readonly prestart: readonly string[];
}

const fieldOf = (value: unknown, name: string): unknown => (value as Record<string, unknown> | null)?.[name];
const listOf = (value: unknown, name: string): unknown[] => [fieldOf(value, name) ?? []].flat();

function textOf(value: unknown, name: string): string {
  const field = fieldOf(value, name);
  return typeof field === "string" ? field : "";
}

function readBundle(files: Files, { bundle }: Pick<ContainerState, "bundle">): Bundle {
  const config = objectAt(files, `${bundle}/config.json`);
  const forAll = listOf(fieldOf(config.linux, "resources"), "devices").filter(
    (rule) => ["", "a"].includes(textOf(rule, "type")) && Number(fieldOf(rule, "major") ?? -1) < 0,
  );
  return {
    env: listOf(config.process, "env").map(String),
    mounts: listOf(config, "mounts").map((mount) => ({
      destination: textOf(mount, "destination"),
      source: textOf(mount, "source"),
      type: textOf(mount, "type"),
      options: listOf(mount, "options").map(String),
    })),
    deviceNodes: listOf(config.linux, "devices").map((node) => textOf(node, "path")),
    hasAllDevices: fieldOf(forAll.at(-1), "allow") === true && textOf(forAll.at(-1), "access") !== "m",
    prestart: listOf(config.hooks, "prestart").map((hook) => textOf(hook, "path")),
  };
}

/** Whether a container has a device's CDI edits, by the variable that each device has of its own. */
export const wasGiven = ({ env }: Bundle, uuid: string): boolean =>
  env.some((variable) => variable.startsWith(`${variableOfDevice(uuid)}=`));

/** crun keeps a folder here for each container that root has started. */
const CRUN = "/run/crun";

/** The ids of crun's containers. It writes their status once they are created or restored, after any hook. */
export const crunIds = (files: Files): string[] =>
  files.list(CRUN).filter((id) => files.exists(`${CRUN}/${id}/status`));

/** One of crun's containers, unless it has ended. */
export function crunContainer(files: Files, id: string): ContainerState | null {
  const { pid, bundle, "process-start-time": started } = objectAt(files, `${CRUN}/${id}/status`);
  const first = typeof pid === "number" ? readProcess(files, pid, "") : null;
  if (!first || typeof bundle !== "string" || started !== first.started) return null;
  return {
    id,
    pid: first.pid,
    bundle,
    annotations: { ...(objectAt(files, `${bundle}/config.json`).annotations as object) },
  };
}

/** containerd's CRI, CRI-O and nerdctl. */
function annotatedName({ annotations }: ContainerState): unknown {
  const pod = annotations["io.kubernetes.cri.sandbox-name"] ?? annotations["io.kubernetes.pod.name"];
  const name = annotations["io.kubernetes.cri.container-name"] ?? annotations["io.kubernetes.container.name"];
  return typeof pod === "string" && typeof name === "string" ? `${pod}/${name}` : annotations["nerdctl/name"];
}

/** podman tells the name to conmon, which the runtime and the container descend from. */
function conmonName(files: Files, { id, pid }: ContainerState): string | undefined {
  for (let at = pid, depth = 0; at > 1 && depth < 5; depth++) {
    at = parentOf(files, at);
    const argv = readProcess(files, at, "")?.argv ?? [];
    const valueOf = (flag: string): string | undefined => argv.find((_, index) => argv[index - 1] === flag);
    if (valueOf("-c") === id) return valueOf("-n");
  }
  return undefined;
}

/** Docker mounts /etc/hostname from the folder that also has the container's settings. */
function dockerName(files: Files, { id, bundle }: ContainerState): unknown {
  const sources = readBundle(files, { bundle }).mounts.map(({ source }) => source);
  const folder = sources.map((source) => path.dirname(source)).find((each) => each.endsWith(`/containers/${id}`));
  const { Name } = objectAt(files, `${folder ?? `/var/lib/docker/containers/${id}`}/config.v2.json`);
  return typeof Name === "string" ? Name.replace(/^\//, "") : undefined;
}

/** Its short id, where its engine has left no name. */
export function containerName(files: Files, state: ContainerState): string {
  const name = annotatedName(state) ?? conmonName(files, state) ?? dockerName(files, state);
  return typeof name === "string" && name !== "" ? name.slice(0, 256).toWellFormed() : state.id.slice(0, 12);
}

/** All that is known of a container from files that its engine has written, as plain data. */
export interface InspectedContainer extends Bundle {
  readonly id: string;
  readonly pid: number;
  readonly name: string;
  readonly image: Image;
}

/** It opens paths that the engine's user has chosen, so it must run as that user. */
export function inspectContainer(files: Files, state: ContainerState): InspectedContainer {
  const root = textOf(objectAt(files, `${state.bundle}/config.json`).root, "path") || "rootfs";
  const image = readImage(files, path.resolve("/", state.bundle, root));
  return { id: state.id, pid: state.pid, name: containerName(files, state), image, ...readBundle(files, state) };
}

export const CGROUPS = "/sys/fs/cgroup";

/**
 * The cgroups that are this container's alone, from its leaf upward. There are none for one that runs in its caller's
 * cgroup, as after `podman run --cgroups=disabled`.
 */
export function ownCgroups(files: Files, { id, pid }: Pick<ContainerState, "id" | "pid">): string[] {
  const own: string[] = [];
  const leaf = cgroupOf(files, pid) ?? "/";
  for (let cgroup = leaf; cgroup !== "/" && cgroup.includes(id); cgroup = path.dirname(cgroup))
    own.push(CGROUPS + cgroup);
  return own;
}

/** Whether a process is one of a container's, however it was started there. */
export function isInContainer(files: Files, container: Pick<ContainerState, "id" | "pid">, pid: number): boolean {
  const cgroups = files.text(`/proc/${pid}/cgroup`);
  return (
    cgroups !== null && (cgroups.includes(container.id) || cgroups === files.text(`/proc/${container.pid}/cgroup`))
  );
}

/**
 * Gives a cgroup the files of the dmem controller, if the kernel has that. runc switches every controller on, but crun
 * and systemd pass this one over.
 */
export function enableDmem(files: Files, cgroup: string): void {
  const lists = (file: string): boolean => files.text(file)?.split(/\s+/).includes("dmem") === true;
  if (!lists(`${CGROUPS}/cgroup.controllers`)) return;
  let parent = CGROUPS;
  for (const name of path.relative(CGROUPS, cgroup).split("/")) {
    const file = `${parent}/cgroup.subtree_control`;
    try {
      if (!lists(file)) fs.appendFileSync(files.path(file), "+dmem");
    } catch (error) {
      throw new Failure("failed", `dmem could not be switched on in ${file}: ${errorCode(error) ?? messageOf(error)}`);
    }
    parent += `/${name}`;
  }
}
