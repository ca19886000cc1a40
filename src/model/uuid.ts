// The kernel takes any 8-4-4-4-12 hex string, and Proxmox's fail RFC 9562's version check.
const UUID = /^([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})$/;

/** Lower case, without the braces or the `mdev_` and underscores of libvirt's node device names. */
export function normalizeUuid(text: string): string {
  return text
    .trim()
    .toLowerCase()
    .replace(/^(?:urn:uuid:|mdev_)|[{}]/g, "")
    .replaceAll("_", "-");
}

export function parseUuid(text: string): string | null {
  return UUID.exec(normalizeUuid(text))?.slice(1).join("-") ?? null;
}

/** Enough to tell a device by. Proxmox's UUIDs differ only at their ends, and so stay whole. */
export function shortUuid(uuid: string): string {
  return uuid.includes("-0000-0000-0000-") ? uuid : uuid.slice(0, 8);
}
