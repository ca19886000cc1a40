import { present } from "../model/collections";
import { Failure } from "../model/errors";
import { room } from "../planning/capacity";
import { occupancyOf } from "../planning/occupancy";
import type { Spot } from "../planning/options";
import { labelOf, stepTo } from "../planning/steps";
import { execute } from "./execute";
import type { Pass } from "./pass";

/**
 * Puts one device in a spot, keeping its UUID. The spot may come from an earlier look, so its room is checked again.
 * If the driver refuses, the device is back where it was when this throws.
 */
export async function relocate(pass: Pass, uuid: string, spot: Spot): Promise<void> {
  const { gpus, devices } = pass.snapshot;
  const device = devices.find((each) => each.uuid === uuid);
  if (!device?.record) throw new Failure("failed", `${uuid} has been destroyed meanwhile`);
  const refusal = (reason: Failure["reason"], why: string): Failure =>
    new Failure(reason, `${labelOf(device)} could not move to ${spot.gpu.address}: ${why}`);
  const gpu = gpus.find(({ address }) => address === spot.gpu.address);
  const type = gpu?.types.find(({ id }) => id === spot.type.id);
  if (!gpu || !type) throw refusal("failed", "that GPU has gone");
  const step = stepTo(device, { gpu, type }, device.record);
  if (!step) return;
  if (device.live && device.held) throw refusal("inUse", "a VM has it");
  const { loads } = occupancyOf({ gpus, devices: devices.filter((other) => other !== device) });
  if (room(gpu, present(loads.get(gpu)), type, device.record.exclusive) === 0) {
    throw refusal("noRoom", "its room there has been taken meanwhile");
  }
  const { stop } = await execute(pass, [step]);
  if (stop) throw refusal(stop.kind === "held" ? "inUse" : "failed", stop.message);
}
