import type { Files } from "../../host/files";
import { PCI_DEVICES } from "../../host/pci";

/** Proxmox's `value,key=value,...`, where the value without a key is that of `defaultKey`. */
export function parseProperties(text: string, defaultKey = ""): Partial<Record<string, string>> {
  const parts = text.split(",").flatMap((part) => part.trim() || []);
  return Object.fromEntries(
    parts.map((part) => {
      const at = part.indexOf("=");
      return at < 0 ? [defaultKey, part] : [part.slice(0, at), part.slice(at + 1)];
    }),
  );
}

/** Cuts a file such as storage.cfg into its sections: each is a header, and the indented lines below it. */
export const sectionsOf = (text: string | null): string[] => (text ?? "").split(/^(?=\S)/m);

const PCI_ID = /^(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-9a-f])?$/;

/** `ID[;ID...]`, each with its PCI domain. An id may lack its function. Null if one is not an id. */
export function parsePciIds(text: string): string[] | null {
  const ids = text.split(";").map((id) => PCI_ID.exec(id.trim().toLowerCase()));
  if (!ids.every((id) => id !== null)) return null;
  return ids.map(([, domain = "0000", slot, func = ""]) => `${domain}:${slot}${func}`);
}

/** An id without a function stands for all the functions of its slot. */
export function functionsOf(files: Files, id: string): string[] {
  if (id.includes(".")) return [id];
  const others = [1, 2, 3, 4, 5, 6, 7].map((func) => `${id}.${func}`);
  return [`${id}.0`, ...others.filter((address) => files.exists(`${PCI_DEVICES}/${address}`))];
}
