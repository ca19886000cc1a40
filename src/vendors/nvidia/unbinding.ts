import type { Files } from "../../host/files";
import type { Host, HostAccess } from "../../host/host";
import { Pci } from "../../host/pci";
import { hostUsers } from "../../host/pci-users";
import { waitWhile } from "../../host/waiting";
import { errorCode, Failure, rethrowIfBug } from "../../model/errors";
import { change, query } from "./smi";

// NVIDIA's driver waits for ever to unbind a GPU that anything has open.

/** From this version on, nvidia-drm releases a GPU that is being unbound. */
const DRM_RELEASES_FROM = "580.105.08";
const PERSISTENCED_TIMEOUT_MS = 60_000;
const QUERY_TIMEOUT_MS = 20_000;

export const isOnNvidia = (files: Files, address: string): boolean => new Pci(files).driver(address) === "nvidia";

/** Only the vGPU host driver has it. While it is 1, every open of the GPU fails. */
export const unbindLockOf = (address: string): string => `/proc/driver/nvidia/gpus/${address}/unbindLock`;

export const hasVgpuDriver = (files: Files, address: string): boolean =>
  files.exists("/sys/module/nvidia_vgpu_vfio") || files.exists(unbindLockOf(address));

/** Whether one of `hostUsers` is nvidia-smi, which has every GPU open for as long as a query takes. */
const isQuery = (user: string): boolean => user.startsWith("nvidia-smi[");

/** Waits for a query that `top` or the daemon has begun, so that monitoring never makes a change fail. */
export async function waitForSmiQueries(files: Files, address: string): Promise<void> {
  const isQueried = (): boolean => isOnNvidia(files, address) && hostUsers(files)(address).some(isQuery);
  await waitWhile(isQueried, QUERY_TIMEOUT_MS);
}

/** Returns false if something has the GPU open. */
export async function takeUnbindLock({ host, kernel }: HostAccess, address: string): Promise<boolean> {
  await kernel.write(unbindLockOf(address), "1\n");
  return host.files.text(unbindLockOf(address)) === "1";
}

export async function freeUnbindLock({ host, kernel }: HostAccess, address: string): Promise<void> {
  if (host.files.text(unbindLockOf(address)) === "1") await kernel.write(unbindLockOf(address), "0\n");
}

export const HELD_BY_MODESET = "is held by nvidia-drm; boot with nvidia-drm.modeset=0, or unload that module";

/** With modeset, nvidia-drm has every GPU open, and no process shows it. */
export function isHeldByModeset(files: Files, address: string): boolean {
  try {
    if (!isOnNvidia(files, address) || files.text("/sys/module/nvidia_drm/parameters/modeset") !== "Y") return false;
  } catch (error) {
    // Only root may read it, and only root can unbind.
    if (errorCode(error) === "EACCES") return false;
    throw error;
  }
  return (files.text("/sys/module/nvidia/version") ?? "").localeCompare(DRM_RELEASES_FROM, "en", { numeric: true }) < 0;
}

/** False where nvidia-smi cannot say. If the mode is on all the same, the GPU is then found to be in use. */
export async function isPersistent(host: Host, address: string): Promise<boolean> {
  if (!isOnNvidia(host.files, address)) return false;
  const args = ["-i", address, "--query-gpu=persistence_mode", "--format=csv,noheader"];
  return (await query(host, args, (text) => text.trim()).catch(rethrowIfBug)) === "Enabled";
}

/** Switches persistence mode off, and waits for nvidia-persistenced to close the GPU. */
export async function endPersistence(host: Host, address: string): Promise<void> {
  const said = await change(host, ["-i", address, "-pm", "0"]);
  if (await isPersistent(host, address)) throw new Failure("failed", `its persistence mode stays on: ${said}`);
  const isOpen = (): boolean => hostUsers(host.files)(address).some((user) => user.startsWith("nvidia-persiste"));
  await waitWhile(isOpen, PERSISTENCED_TIMEOUT_MS);
}

/** The GPU works without it, so a failure does not keep the GPU from the host. */
export async function restorePersistence(host: Host, address: string): Promise<void> {
  await change(host, ["-i", address, "-pm", "1"]).catch(rethrowIfBug);
}
