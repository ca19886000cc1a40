import type { Device, Snapshot } from "../../model/device";

const isTiedToCard = ({ lifetime, live, held, handover, gpu, owners }: Device): boolean =>
  lifetime === "on-demand" && !live && !held && handover.by === "address" && gpu !== null && owners.length > 0;

/**
 * The host as if every stopped VM that names an address were starting; null if there is none. Such a VM cannot use
 * another card, so other devices are placed on this view first, and take its room only when they fit nowhere else.
 */
export function withStoppedVmsStarting(snapshot: Snapshot): Snapshot | null {
  const starting = snapshot.devices.filter(isTiedToCard).map((device) => ({ ...device, held: true }));
  if (starting.length === 0) return null;
  // They come last, so that where room is short they do not displace a reserve's placeholder.
  return { ...snapshot, devices: [...snapshot.devices.filter((device) => !isTiedToCard(device)), ...starting] };
}
