import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { unique } from "../../model/collections";
import type { Device } from "../../model/device";
import { quote } from "../../model/text";
import type { Rewrite } from "../../model/vm";
import { digestOf, namingFile } from "./config-files";
import { MAPPINGS, parseMappings, settingsOfMapping } from "./mappings";
import { LIVE_MIGRATION_FLAG } from "./our-mappings";
import { parseProperties } from "./properties";
import { pve } from "./qm";

/** VFIO has this folder for each device whose driver can migrate it, in a kernel with `CONFIG_VFIO_DEBUGFS`. */
function canMigrate(files: Files, { handover }: Device): boolean {
  const name = handover.by === "address" ? handover.addresses[0] : handover.by === "uuid" ? handover.uuid : undefined;
  return name !== undefined && files.exists(`/sys/kernel/debug/vfio/${name}/migration`);
}

/**
 * Flags the mappings whose devices the driver can migrate, unless the operator has decided. With the flag QEMU does not
 * start on a device that cannot, so a mapping of several models of card is left alone.
 */
export function liveMigrationRewrites(
  host: Host,
  used: readonly (readonly [id: string, type: string])[],
  devices: readonly Device[],
): Rewrite[] {
  const { files } = host;
  const able = used.filter(([, type]) => {
    const ofType = devices.filter((device) => device.live && device.type === type);
    return ofType.length > 0 && ofType.every((device) => canMigrate(files, device));
  });
  if (able.length === 0) return [];
  const text = files.text(MAPPINGS) ?? "";
  const mappings = namingFile(files, MAPPINGS, () => parseMappings(text));
  return able.flatMap(([id]) => {
    const models = unique((mappings.get(id) ?? []).map((entry) => parseProperties(entry.text).id));
    if (models.length !== 1 || settingsOfMapping(text, id).has(LIVE_MIGRATION_FLAG)) return [];
    const perform = async (): Promise<void> => {
      // Proxmox wants the entries with every change.
      const bytes = files.bytes(MAPPINGS) ?? Buffer.alloc(0);
      const entries = (parseMappings(bytes.toString()).get(id) ?? []).flatMap((entry) => ["--map", entry.text]);
      await pve(host, "pvesh", [
        "set",
        `/cluster/mapping/pci/${id}`,
        "--digest",
        digestOf(bytes),
        `--${LIVE_MIGRATION_FLAG}`,
        "1",
        ...entries,
      ]);
    };
    return { what: `the settings of the mapping ${quote(id)}`, why: "the driver offers live migration", perform };
  });
}
