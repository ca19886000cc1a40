import type { View } from "../engine/session";
import { PCI_DEVICES } from "../host/pci";
import { groupBy, present } from "../model/collections";
import type { Card, Gpu } from "../model/gpu";
import { shortName, typeMatches } from "../model/names";
import { compareText, printable } from "../model/text";
import type { LayoutEntry } from "./nvidia-layouts";

export interface Translation {
  /** As they are written in a profile file. */
  readonly profiles: readonly object[];
  readonly notes: readonly string[];
}

/** The profiles that give this host's NVIDIA GPUs a vgpu-device-manager layout. */
export function translateLayout({ host, snapshot }: View, name: string, entries: readonly LayoutEntry[]): Translation {
  const cards: (Card | Gpu)[] = [...snapshot.gpus, ...snapshot.dormant].filter(({ vendor }) => vendor === "NVIDIA");
  const notes: string[] = [];
  const wants = cards
    .sort((a, b) => compareText(a.address, b.address))
    .flatMap((card, index) => {
      const ids = (...names: string[]): string =>
        names.map((file) => host.files.text(`${PCI_DEVICES}/${card.address}/${file}`)?.slice(2)).join("");
      const known = [
        ids("device", "vendor"),
        `${ids("device", "vendor")}:${ids("subsystem_device", "subsystem_vendor")}`,
      ];
      const entry = entries.findLast(
        ({ filters, devices }) =>
          (filters?.some((id) => known.includes(id)) ?? true) && (devices?.includes(index) ?? true),
      );
      return Object.entries(entry?.counts ?? {}).flatMap(([wanted, count]) => {
        const type = "types" in card ? card.types.find((offered) => typeMatches(offered, wanted)) : undefined;
        if (!type)
          notes.push(`${card.address} (${card.model}) does not offer ${printable(wanted)} now, and is left out.`);
        return type && count > 0 ? { gpu: card.address, type: shortName(type), count } : [];
      });
    });
  const groups = [...groupBy(wants, ({ type, count }) => `${type} ${count}`).values()];
  const profiles = groups.map((group) => {
    const { type, count } = present(group[0]);
    const twice = groups.some((other) => other !== group && other[0]?.type === type);
    const label = [groups.length === 1 ? name : `${name}-${type}`, ...(twice ? [`x${count}`] : [])].join("-");
    // Spread over just these GPUs, each gets the layout's number.
    return {
      name: label,
      type,
      count: count * group.length,
      placement: { policy: "spread", gpus: group.map(({ gpu }) => gpu) },
    };
  });
  return {
    profiles,
    notes: profiles.length > 0 ? notes : [...notes, "This layout asks for nothing that this host offers."],
  };
}
