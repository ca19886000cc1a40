import { present } from "../model/collections";
import type { DeviceRecord, Snapshot } from "../model/device";
import { type EventName, eventOf } from "../model/event";
import type { Claim } from "../model/owner";
import { chooseParents } from "../planning/parents";
import type { Step } from "../planning/steps";
import { bringUp, type Setback, takeDown } from "./drive";
import type { Pass } from "./pass";
import { settle } from "./settle";

/** A step as it is reported. */
export interface Change {
  readonly action: Step["action"];
  /** Null for a new device in a dry run. */
  readonly uuid: string | null;
  readonly profile: string | null;
  readonly type: string;
  readonly typeName: string;
  readonly gpu: string | null;
  /** For a move or a replacement, what it was. */
  readonly from: { readonly type: string; readonly typeName: string; readonly gpu: string | null } | null;
  readonly why: string | null;
}

export function changeOf(step: Step, uuid = "device" in step ? step.device.uuid : step.uuid): Change {
  const { action } = step;
  if (!("to" in step)) {
    const { profile, type, typeName, gpu } = step.device;
    return { action, uuid, profile, type, typeName, gpu, from: null, why: step.why };
  }
  const { gpu, type } = step.to;
  const was = "device" in step && (step.device.live || step.device.gpu !== gpu.address) ? step.device : null;
  const from = was && { type: was.type, typeName: was.typeName, gpu: was.gpu };
  return {
    action,
    uuid,
    profile: step.spec.profile,
    type: type.id,
    typeName: type.name,
    gpu: gpu.address,
    from,
    why: null,
  };
}

export interface Execution {
  readonly done: readonly Change[];
  /** The step at which it stopped. `removing` says in which half of a move. */
  readonly stop: (Setback & { readonly step: Step; readonly uuid: string; readonly removing: boolean }) | null;
}

export interface ExecuteOptions {
  /** If one step fails, the new devices of the others are taken away again. */
  readonly whole?: boolean;
  /** Stored together with the results, for each device that was made. */
  readonly claim?: (uuid: string) => Claim | null;
  readonly progress?: (done: number, all: number) => void;
}

interface Task {
  readonly step: Step;
  readonly uuid: string;
  /** The record once the step is done. */
  readonly after: DeviceRecord;
  progress: "none" | "down" | "done";
}

function tasksOf(snapshot: Snapshot, steps: readonly Step[]): Task[] {
  const parents = chooseParents(snapshot, steps);
  return steps.map((step) => {
    const uuid = "device" in step ? step.device.uuid : (step.uuid ?? crypto.randomUUID());
    if (!("to" in step)) {
      const record = present(step.device.record);
      const keepsPlace = record.pinned || step.device.handle.by === "address";
      return {
        step,
        uuid,
        progress: "none",
        after: keepsPlace && record.lifetime === "on-demand" ? record : { ...record, gpu: null, parent: null },
      };
    }
    const { lifetime, profile, pinned, exclusive, attributes } = step.spec;
    const { gpu, type } = step.to;
    const after: DeviceRecord = {
      ...{ uuid, lifetime, profile, pinned, exclusive, attributes, intent: null, failure: null, releasedAt: null },
      ...{
        type: type.id,
        typeName: type.name,
        scheme: gpu.scheme,
        gpu: gpu.address,
        parent: present(parents.get(step)),
      },
      createdAt: ("device" in step ? step.device.record?.createdAt : null) ?? Date.now(),
    };
    return { step, uuid, after, progress: "none" };
  });
}

function intentOf({ step, after }: Task): DeviceRecord {
  if (step.action === "remove") return { ...present(step.device.record), intent: "remove" };
  return { ...after, intent: step.action === "create" ? "create" : "restore" };
}

/** Everything leaves before anything comes, and recorded devices come before new ones, owned ones first. */
async function act(pass: Pass, tasks: readonly Task[], { progress }: ExecuteOptions): Promise<Execution["stop"]> {
  let done = 0;
  const finish = (task: Task): void => {
    task.progress = "done";
    progress?.(++done, tasks.length);
  };
  for (const task of tasks) {
    const { step, uuid } = task;
    const live = "device" in step ? step.device.live : null;
    const setback = live && (await takeDown(pass, live));
    if (setback) return { ...setback, step, uuid, removing: true };
    if (!("to" in step)) finish(task);
    else if (live) task.progress = "down";
  }
  const turn = ({ step }: Task): number => (!("device" in step) ? 2 : step.device.owners.length > 0 ? 0 : 1);
  for (const task of tasks.toSorted((a, b) => turn(a) - turn(b))) {
    const { step, uuid, after } = task;
    if (!("to" in step)) continue;
    const setback = await bringUp(pass, uuid, { ...step.to, parent: present(after.parent) }, after.attributes);
    if (setback) return { ...setback, step, uuid, removing: false };
    finish(task);
  }
  return null;
}

const EVENTS: Readonly<Record<Step["action"], EventName>> = {
  create: "created",
  restore: "restored",
  move: "moved",
  replace: "replaced",
  remove: "removed",
  evict: "removed",
};

function recordDone({ store }: Pass, { step, uuid, after }: Task, { claim }: ExecuteOptions): Change {
  const change = changeOf(step, uuid);
  if (step.action === "remove") store.forget(uuid);
  else store.put(after);
  const promised = "to" in step ? claim?.(uuid) : null;
  if (promised) store.claim(promised);
  const anew = step.action === "restore" && after.lifetime === "on-demand";
  const detail = change.from && !anew ? `from ${change.from.typeName} on ${change.from.gpu ?? "no GPU"}` : change.why;
  store.history.add(eventOf(anew ? "created" : EVENTS[step.action], { ...change, detail }));
  return change;
}

/** An intent that is left in place is finished or undone by `settle`, just as after a crash. */
function recordUndone({ store }: Pass, task: Task, stop: NonNullable<Execution["stop"]>): void {
  const { step, uuid, progress } = task;
  const stoppedHere = stop.uuid === uuid;
  if (stoppedHere && stop.kind !== "held")
    store.history.add(eventOf("failed", { ...changeOf(step, uuid), detail: stop.message }));
  if (progress === "done" || (stoppedHere && stop.kind === "stalled")) return;
  if (!("device" in step)) return store.forget(uuid);
  const failure = stoppedHere && !stop.removing ? stop.message : null;
  store.put({ ...present(step.device.record), failure, intent: progress === "down" ? "restore" : null });
}

/** Records intent, acts, and records the result. It stops at the first setback, so that the caller can plan anew. */
export async function execute(pass: Pass, steps: readonly Step[], options: ExecuteOptions = {}): Promise<Execution> {
  if (steps.length === 0) return { done: [], stop: null };
  const tasks = tasksOf(pass.snapshot, steps);
  pass.store.transaction(() => tasks.forEach((task) => pass.store.put(intentOf(task))));
  const stop = await act(pass, tasks, options);
  if (stop?.kind === "stalled") {
    const { step, removing } = stop;
    pass.stalled.add("to" in step && !removing ? step.to.gpu.address : ("device" in step && step.device.gpu) || "");
  }
  const done = pass.store.transaction(() =>
    tasks.flatMap((task) => {
      const undo = stop && options.whole && task.step.action === "create";
      if (task.progress === "done" && !undo) return recordDone(pass, task, options);
      recordUndone(pass, task, present(stop));
      return [];
    }),
  );
  await settle(pass);
  return { done, stop };
}
