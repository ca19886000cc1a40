import type { Files } from "../../host/files";
import { type HostAccess, kernelError } from "../../host/host";
import { Pci, PCI_DEVICES } from "../../host/pci";
import { hostUsers } from "../../host/pci-users";
import { complaint } from "../../host/programs";
import { guardsFor, isVfioDriver } from "../../host/vfio";
import { errorCode } from "../../model/errors";
import { someOf } from "../../model/text";
import { isHeldByModeset, HELD_BY_MODESET, takeUnbindLock, unbindLockOf } from "../../vendors/nvidia/unbinding";

// Moving PCI functions from the host's drivers to VFIO and back.

/** Each function's driver before it was taken. */
export type DriverNames = Readonly<Record<string, string | null>>;

export const driversOf = (files: Files, functions: readonly string[]): DriverNames =>
  Object.fromEntries(functions.map((address) => [address, new Pci(files).driver(address)]));

/** The module that a vendor has written to stand in for vfio-pci on this device. */
function variantModule(files: Files, address: string): string | null {
  const modalias = files.text(`${PCI_DEVICES}/${address}/modalias`);
  const aliases = files.text(`/lib/modules/${files.text("/proc/sys/kernel/osrelease")}/modules.alias`) ?? "";
  const matching = [...aliases.matchAll(/^alias vfio_(pci:[\w*]+) (\w+)$/gm)].filter(
    ([, pattern = "", module]) =>
      module !== "vfio_pci" && new RegExp(`^${pattern.replaceAll("*", ".*")}$`).test(modalias ?? ""),
  );
  return matching[0]?.[2] ?? null;
}

async function vfioDriverFor({ host }: HostAccess, address: string): Promise<string> {
  const module = variantModule(host.files, address) ?? "vfio_pci";
  const loaded = (): string | undefined => host.files.list(`/sys/module/${module}/drivers`)[0]?.replace("pci:", "");
  if (module === "vfio_pci" && host.files.exists("/sys/bus/pci/drivers/vfio-pci")) return "vfio-pci";
  const said = loaded() ? "" : complaint(await host.run("modprobe", [module]));
  const driver = loaded();
  if (!driver) throw kernelError("NO_DRIVER", `${module} cannot be loaded (${said})`);
  return driver;
}

/** Unbinding a GPU that is in use hangs for good under NVIDIA's driver, and pulls the screen away under others. */
export async function requireUnused(access: HostAccess, functions: readonly string[]): Promise<void> {
  const { files } = access.host;
  if (functions.some((address) => isHeldByModeset(files, address)))
    throw kernelError("HOST_USES", `it ${HELD_BY_MODESET}`);
  const usersOf = hostUsers(files);
  const inUse = (users: readonly string[]): Error =>
    kernelError("HOST_USES", `the host is using it${users.length > 0 ? ` (${someOf(users)})` : ""}`);
  const hasLock = (address: string): boolean => files.exists(unbindLockOf(address));
  const users = functions.flatMap((address) => (hasLock(address) ? [] : usersOf(address)));
  if (users.length > 0) throw inUse(users);
  // Where the driver has a lock it knows best: its own daemons have the GPU open, and close it when asked.
  for (const address of functions.filter(hasLock))
    if (!(await takeUnbindLock(access, address))) throw inUse(usersOf(address));
}

async function unbind({ host: { files }, kernel }: HostAccess, address: string): Promise<void> {
  const sysfs = `${PCI_DEVICES}/${address}`;
  const driver = new Pci(files).driver(address);
  if (driver !== null)
    await kernel.write(`${sysfs}/driver/unbind`, address, isVfioDriver(driver) ? guardsFor(files, sysfs) : []);
}

/** By `driver_override`, because `new_id` would take every card of the model. */
export async function bindToDriver(access: HostAccess, address: string, driver: string): Promise<void> {
  await access.kernel.write(`${PCI_DEVICES}/${address}/driver_override`, driver);
  await unbind(access, address);
  await access.kernel.write("/sys/bus/pci/drivers_probe", address);
  if (new Pci(access.host.files).driver(address) !== driver)
    throw kernelError("NO_DRIVER", `${driver} did not take ${address}`);
}

export async function bindToVfio(access: HostAccess, functions: readonly string[]): Promise<void> {
  const pci = new Pci(access.host.files);
  for (const address of functions.filter((other) => !isVfioDriver(pci.driver(other))))
    await bindToDriver(access, address, await vfioDriverFor(access, address));
}

/** Wipes what the last owner left. Not every device can, and VFIO tries again itself when a VM opens it. */
export async function reset({ host: { files }, kernel }: HostAccess, address: string): Promise<void> {
  const sysfs = `${PCI_DEVICES}/${address}`;
  try {
    if (isVfioDriver(new Pci(files).driver(address)))
      await kernel.write(`${sysfs}/reset`, "1", guardsFor(files, sysfs));
  } catch (error) {
    if (!/^E(?!TIMEDOUT)/.test(errorCode(error) ?? "")) throw error;
  }
}

/** Puts functions back as they were, from wherever `bindToVfio` or an earlier call of this got to. */
export async function rebindToHost(access: HostAccess, before: DriverNames): Promise<void> {
  const { files } = access.host;
  const pci = new Pci(files);
  const taken = Object.entries(before).filter(
    ([address, driver]) => !isVfioDriver(driver) && files.exists(`${PCI_DEVICES}/${address}`),
  );
  // All leave VFIO before any host driver comes: the two may not share an IOMMU group.
  for (const [address] of taken) {
    if (isVfioDriver(pci.driver(address))) await unbind(access, address);
    await access.kernel.write(`${PCI_DEVICES}/${address}/driver_override`, "\n");
  }
  for (const [address, driver] of taken) {
    if (driver === null || pci.driver(address) !== null) continue;
    await access.kernel.write("/sys/bus/pci/drivers_probe", address);
    if (pci.driver(address) === null) throw kernelError("NO_DRIVER", `${driver} did not take ${address} back`);
  }
}
