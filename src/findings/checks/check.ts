import type { Reading } from "../../engine/observe/reading";
import type { Device } from "../../model/device";
import type { Profile, ProfileSet } from "../../model/profile";
import type { GuestSample } from "../../operations/reports/top";
import type { DeviceStep } from "../../planner/steps";
import type { UnmetRequest } from "../../planner/unmet-request";
import type { About, Finding } from "../finding";

/** One call for each cause, with all that it hits. The message need not name the VMs: they are shown beside it. */
export type Report = (message: string, fix: string, about?: About) => void;

/** What every check goes by, and where it reports. Its `host` gives up on a program that is slow. */
export interface Examination extends Reading {
  /** The profiles whose files are valid. */
  readonly declared: readonly Profile[];
  /** Those that this host can use, and all problems of profiles and config.yaml. */
  readonly checked: ProfileSet;
  /** What apply would do to the devices, if no driver refused. */
  readonly pendingSteps: readonly DeviceStep[];
  /** What it would leave undone. */
  readonly shortfalls: readonly UnmetRequest[];
  /** What the drivers say of the guests, if the caller has asked already. */
  readonly guests: GuestSample | null;
  /** Whether a check may take long. */
  readonly thorough: boolean;
  /** For a check of symptoms, what the checks before it have found. */
  readonly causes: readonly Finding[];
  readonly fault: Report;
  readonly warning: Report;
}

export const isPlanned = ({ pendingSteps }: Examination, { uuid }: Device): boolean =>
  pendingSteps.some((step) => "device" in step && step.device.uuid === uuid);

/** An on-demand device that is out of the kernel has a place only if its VM names the address. */
export const devicesOn = ({ snapshot }: Examination, ...addresses: string[]): Device[] =>
  snapshot.devices.filter(
    ({ gpu, live, lifetime, handover }) =>
      addresses.includes(gpu ?? "") && (live || lifetime !== "on-demand" || handover.by === "address"),
  );

/** Those of the devices that no other finding has named. */
export function unexplained({ causes }: Examination, devices: readonly Device[]): Device[] {
  const named = new Set(causes.flatMap((cause) => cause.devices));
  return devices.filter(({ uuid }) => !named.has(uuid));
}

/** Returns what `doctor` says if it has reported nothing. A check that does not apply returns nothing. */
export type Check = (examination: Examination) => string | void | Promise<string | void>;
