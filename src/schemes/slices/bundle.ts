import path from "node:path";
import type { Bundle, BundleMount } from "../../host/containers";
import type { CdiMount, ContainerEdits } from "../../model/container-edits";
import { printable } from "../../model/text";

// An engine applies its user's flags after CDI's edits, or around them, and some undo a limit without any error.

/** In any image, /var/run is a link to /run. */
const folderAt = (destination: string): string => path.resolve("/", destination).replace(/^\/var\/run(?=\/|$)/, "/run");

const covers = (upper: string, lower: string): boolean =>
  !path.relative(folderAt(upper), folderAt(lower)).startsWith("..");

/** The flag of Docker and podman that makes a mount. */
function flagOf({ destination, source, type }: BundleMount): string {
  if (folderAt(destination) === "/dev/shm" && source.endsWith("/shm"))
    return source === "/dev/shm" ? "--ipc=host" : "--ipc, or the engine's default-ipc-mode,";
  return printable(type === "tmpfs" ? `--tmpfs ${destination}` : `--volume ${source}:${destination}`);
}

/** Docker's --read-only adds the word to CDI's mounts too. crun heeds it even before an `rw`. */
const isReadOnly = (options: readonly string[]): boolean => options.includes("ro") || options.includes("rro");

function mountProblem({ mounts }: Bundle, { hostPath, containerPath, options }: CdiMount): string | null {
  const place = folderAt(containerPath);
  const top = mounts.findLast(({ destination }) => covers(destination, place));
  if (!top) return `its engine has left out ${place}, which holds it to its limit`;
  if (top.source !== hostPath || folderAt(top.destination) !== place) {
    const instead = place === "/dev/shm" ? ": the slice's /dev/shm is as large as the host's" : "";
    return `${flagOf(top)} hides ${place}, which holds it to its limit. Leave that out${instead}`;
  }
  return isReadOnly(top.options) && !isReadOnly(options)
    ? `--read-only keeps it from writing to ${place}, which holds it to its limit. Leave that out`
    : null;
}

/** `exec` gets the user's value even where the first process gets ours. */
function variableProblem({ env }: Bundle, ours: string): string | null {
  const name = ours.slice(0, ours.indexOf("="));
  const isChanged = env.some((variable) => variable.startsWith(`${name}=`) && variable !== ours);
  return isChanged ? `--env or its image sets ${name}, which holds it to its limit. Leave that out` : null;
}

function deviceProblem(
  { env, mounts, deviceNodes, hasAllDevices, prestart }: Bundle,
  allowed: readonly string[],
): string | null {
  if (hasAllDevices) return "--privileged gives it every GPU, with no limit. Leave that out";
  const visible = env.findLast((variable) => variable.startsWith("NVIDIA_VISIBLE_DEVICES="))?.split("=")[1] ?? "";
  if (prestart.some((hook) => path.basename(hook).startsWith("nvidia-container-")) && !/^(void|none|)$/.test(visible))
    return "--gpus or the runtime nvidia gives it whole GPUs, with no limit. Leave that out";
  // Rootless podman gives a node as a mount.
  const other = [...deviceNodes, ...mounts.map(({ source }) => source)].find(
    (node) => /^\/dev\/nvidia(-caps\/nvidia-cap)?\d+$/.test(node) && !allowed.includes(node),
  );
  return other ? `--device gives it ${other}, where it has no slice and no limit. Leave that out` : null;
}

/**
 * Why an isolation's edits would not hold a container as its bundle has it; null if they would. `allowedNodes` are those
 * of all the slices that the container was given.
 */
export function whyLimitWouldNotHold(
  bundle: Bundle,
  edits: ContainerEdits,
  allowedNodes: readonly string[],
): string | null {
  const problems = [
    deviceProblem(bundle, allowedNodes),
    ...(edits.mounts ?? []).map((mount) => mountProblem(bundle, mount)),
    ...(edits.env ?? []).map((variable) => variableProblem(bundle, variable)),
  ];
  return problems.find((problem) => problem !== null) ?? null;
}
