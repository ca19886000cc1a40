const SYSFS_FORM = /^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$/;
const TYPED_FORM = /^(?:pci[_@:])?(?:([0-9a-f]{1,8})[:_-])?([0-9a-f]{1,2})[:_-]([0-9a-f]{1,2})[._:-]([0-7])$/;

export function isPciAddress(name: string): boolean {
  return SYSFS_FORM.test(name);
}

export function formatPciAddress(domain: number, bus: number, slot: number, func: number): string {
  const hex = (value: number, digits: number): string => value.toString(16).padStart(digits, "0");
  return `${hex(domain, 4)}:${hex(bus, 2)}:${hex(slot, 2)}.${func}`;
}

/** An address as lspci, nvidia-smi or libvirt prints it, in the form that sysfs uses. */
export function parsePciAddress(text: string): string | null {
  const match = TYPED_FORM.exec(text.trim().toLowerCase());
  if (!match) return null;
  const part = (index: number): number => parseInt(match[index] ?? "0", 16);
  return part(3) > 0x1f ? null : formatPciAddress(part(1), part(2), part(3), part(4));
}

/** A PCI address, or the name of a parent on another bus: `mtty`, or s390's `0.0.0313`. */
export function parseGpuAddress(text: string): string | null {
  const name = text.trim().toLowerCase();
  return parsePciAddress(name) ?? (/^(?:[a-z][\w.-]*|[0-9a-f]+\.[0-9a-f]\.[0-9a-f]{4})$/.test(name) ? name : null);
}
