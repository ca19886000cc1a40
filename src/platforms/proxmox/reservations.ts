import type { Files } from "../../host/files";
import { parsePciAddress } from "../../model/address";

export const RUN = "/run/qemu-server";
export const RESERVATIONS = `${RUN}/pci-id-reservations`;

/** A VM's hold on a PCI function: until a `time` while it starts, and then for as long as its `pid` runs. */
export interface PciReservation {
  readonly vmid: string;
  readonly by: "time" | "pid";
  readonly value: number;
}

/** By address. */
export function readReservations(files: Files): Map<string, PciReservation> {
  const lines = (files.text(RESERVATIONS) ?? "").matchAll(/^(\S+)\s(\d+)\s(time|pid):(\d+)\s*$/gm);
  return new Map(
    [...lines].flatMap(([, id = "", vmid = "", by, value]): [string, PciReservation][] => {
      const address = parsePciAddress(id);
      return address === null ? [] : [[address, { vmid, by: by === "pid" ? by : "time", value: Number(value) }]];
    }),
  );
}

export const isInForce = (files: Files, { by, value }: PciReservation): boolean =>
  by === "time" ? value * 1000 > Date.now() : files.exists(`/proc/${value}`);

/** No VM has this id, so every VM skips a function that is reserved for it. */
export const NO_VM = "0";

/** The reservation of a VF that one of vgpuctl's devices has. It ends in 2100. */
export const OURS: PciReservation = { vmid: NO_VM, by: "time", value: 4_102_444_800 };

export const isOurs = (reservation: PciReservation | undefined): boolean =>
  reservation?.vmid === OURS.vmid && reservation.value === OURS.value;
