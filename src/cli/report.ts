import type { Change } from "../engine/execute/changes";
import { type Reading, reading, type ReadOptions } from "../engine/observe/reading";
import type { DeviceRecord } from "../model/device";
import type { Reason } from "../model/errors";
import { shortName } from "../model/names";
import { formatProblem } from "../model/profile";
import { NO_GPUS } from "../planner/refusal";
import type { Context } from "./command";
import type { Terminal } from "./terminal";

export const typeLabel = ({ type, typeName }: Pick<Change, "type" | "typeName">): string =>
  shortName({ id: type, name: typeName });

export const BOUNDED =
  "The search for an arrangement hit its bound, so a fuller one, or one with fewer moves, may exist.";

/** Runs a command that only reads, then says what it could not see. Unreadable records fail it after its output. */
export function withReading(
  { host, terminal, withoutRoot }: Context,
  options: ReadOptions,
  show: (view: Reading) => void | Promise<void>,
): Promise<Reason | null> {
  const work = async (view: Reading): Promise<Reason | null> => {
    const { blindSpots, damage, configProblems } = view;
    await show(view);
    terminal.say(
      ...configProblems.map(formatProblem),
      ...(withoutRoot ? [withoutRoot] : blindSpots),
      ...(damage ? [damage.message] : []),
    );
    return damage?.reason ?? null;
  };
  return reading(host, work, options);
}

/** Says why each GPU that offers nothing does not, and what fixes it. */
export async function sayWhyUnused(terminal: Terminal, view: Reading, only: string | null): Promise<void> {
  const { describeDiagnosis, diagnoseGpus } = await import("../operations/reports/diagnose");
  terminal.say(...(await diagnoseGpus(view, only)).map(describeDiagnosis));
}

/** Without root, GPUs that have slices cannot be seen, and the vGPU driver is not what they lack. */
export function sayIfNoGpus(terminal: Terminal, { host, snapshot }: Reading): void {
  const hasHiddenSlices = !host.privileged && snapshot.dormant.some(({ noSlices }) => noSlices);
  if (snapshot.gpus.length === 0 && !hasHiddenSlices) terminal.say(NO_GPUS);
}

/** Local time, to the second. */
export function formatTime(time: number): string {
  const local = new Date(time - new Date(time).getTimezoneOffset() * 60_000);
  return local.toISOString().slice(0, 19).replace("T", " ");
}

/** This shape is the JSON that programs read. */
export function recordView({ uuid, profile, type, typeName, gpu, lifetime }: DeviceRecord): object {
  return { uuid, profile, type, typeName, gpu, lifetime };
}

export function printRecords(terminal: Terminal, records: readonly DeviceRecord[], ifNone: string): Promise<void> {
  const rows = records.map((record) => [record.uuid, record.profile, typeLabel(record), record.gpu, record.lifetime]);
  return terminal.table(["UUID", "PROFILE", "TYPE", "GPU", "LIFETIME"], rows, ifNone);
}
