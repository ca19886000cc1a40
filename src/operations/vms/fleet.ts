import { loadProfiles } from "../../config/load";
import { fleetOf } from "../../engine/claims/clones";
import { FILL_POOL } from "../../engine/claims/pool";
import type { Engine } from "../../engine/engine";
import { Refusal } from "../../engine/refusals";
import type { View } from "../../engine/session";
import { poolOf } from "../../model/device";
import { Failure } from "../../model/errors";
import { localIdOf } from "../../model/owner";
import type { Problem, Profile, ProfileSet } from "../../model/profile";
import { asClause, quote, sameName, someOf } from "../../model/text";
import { refOfVm, type Vm, type VmRef } from "../../model/vm";
import { forVms, type UnmetRequest, unmetRequest } from "../../planner/unmet-request";
import { editableVms } from "../../planner/vms/definitions";
import { conflictOver, profilesNaming } from "../../planner/vms/matching";
import {
  changesNothing,
  type Fleet,
  planRemoval,
  planRepair,
  planSet,
  type Reshaping,
} from "../../planner/vms/reshape";
import { controlOf, HYPERVISORS } from "../../platforms";
import type { Store } from "../../state/store";
import { editingVms } from "./edit";
import { eachVm, reshapeAll, type Reshaped, STOPPED } from "./reshape";

/** A VM whose definition is not as it should be. */
export type VmTask = { readonly vm: VmRef } & (
  | { readonly wants: "profile"; readonly profile: Profile; readonly isNew: boolean }
  | { readonly wants: "removal"; readonly profile: string }
  | { readonly wants: "repair" }
);

export interface FleetPlan {
  readonly tasks: readonly VmTask[];
  /** VMs that two profiles name. */
  readonly problems: readonly Problem[];
  /** The names of VMs that have devices from a `vms` which no longer names them. */
  readonly unmatched: readonly string[];
  /** Each says which VMs note one device, with nothing to tell the original by. */
  readonly undecided: readonly string[];
  readonly notes: readonly string[];
  /** By a VM's id, the profile of each new device that its task needs, less those that it gives back. */
  readonly needs: ReadonlyMap<string, readonly string[]>;
  /** What to remember as `matchedVms`. */
  readonly matched: Readonly<Record<string, string>>;
}

export interface FleetOptions {
  /** A file is invalid, and may be one that names VMs. They are then only repaired. */
  readonly frozen: boolean;
  readonly prune: boolean;
}

export const TO_DECIDE = "Give the clone its own: vgpuctl detach CLONE, then vgpuctl set CLONE PROFILE";

function reshapingFor(fleet: Fleet, vm: Vm, task: VmTask): Reshaping {
  switch (task.wants) {
    case "profile":
      return planSet(fleet, vm, task.profile, task.profile.perVm ?? 1);
    case "removal":
      return planRemoval(fleet, vm, task.profile);
    case "repair":
      return planRepair(fleet, vm);
  }
}

const needsOf = ({ needed, leaving }: Reshaping): string[] =>
  needed.flatMap(({ profile, count }) => {
    const own = leaving.flatMap(({ device }) => (device?.owners.length === 1 ? device : []));
    return Array<string>(Math.max(0, count - poolOf(own, profile).length)).fill(profile);
  });

/** The VMs that name host devices, and those that the profiles name. */
function vmsIn({ host, snapshot }: View, profiles: readonly Profile[]): Vm[] {
  const vms = new Map<string, Vm>(editableVms(snapshot).map((vm) => [vm.id, vm]));
  if (!profiles.some((profile) => profile.vms)) return [...vms.values()];
  const isNamed = (name: string): boolean => profilesNaming(profiles, name).length > 0;
  for (const vm of HYPERVISORS.flatMap((each) => each.listVms(host.files, isNamed))) {
    if (!vms.has(vm.id)) vms.set(vm.id, { ...vm, hostdevs: [], attached: [], nodesets: [], cpusets: [] });
  }
  return [...vms.values()];
}

/** Which VMs differ from the profiles that name them, or cannot start as they are defined. It asks no hypervisor. */
export function planFleet(view: View, profiles: readonly Profile[], { frozen, prune }: FleetOptions): FleetPlan {
  const before = view.store?.memo("matchedVms") ?? {};
  if (!view.host.privileged)
    return { tasks: [], problems: [], unmatched: [], undecided: [], notes: [], needs: new Map(), matched: before };
  const fleet = fleetOf(view, profiles);
  const tasks: VmTask[] = [];
  const problems: Problem[] = [];
  const unmatched: string[] = [];
  const undecided = new Set<string>();
  const needs = new Map<string, string[]>();
  // A VM whose definition cannot be read has not been seen to leave.
  const matched = view.snapshot.unreadable.length > 0 ? { ...before } : {};

  for (const vm of vmsIn(view, profiles)) {
    const naming = profilesNaming(profiles, vm.name);
    const conflict = conflictOver(vm.name, naming);
    if (conflict) problems.push(conflict);
    const [profile] = frozen || conflict ? [] : naming;
    const former = before[vm.id];
    let task: VmTask = { vm: refOfVm(vm), wants: "repair" };
    if (former !== undefined && vm.attached.some((attachment) => sameName(attachment.profile, former))) {
      matched[vm.id] = former;
      if (naming.length === 0 && !frozen && !prune) unmatched.push(vm.name);
      if (naming.length === 0 && !frozen && prune) task = { ...task, wants: "removal", profile: former };
    }
    // A vGPU that the hypervisor makes itself is among the entries alone.
    const isNew = vm.hostdevs.length === 0 && !vm.entries?.length;
    if (profile) task = { ...task, wants: "profile", profile, isNew };
    const rivals = vm.attached.map(({ uuid }) => fleet.rivalsFor(uuid)).find(({ length }) => length > 0);
    const reshaping = rivals ? null : reshapingFor(fleet, vm, task);
    if (reshaping) needs.set(vm.id, needsOf(reshaping));
    if (rivals)
      undecided.add(
        `${someOf(rivals.map(({ name }) => quote(name)))} name one device, and history does not tell which is the clone.`,
      );
    else if (reshaping && !changesNothing(reshaping)) tasks.push(task);
    else if (profile) matched[vm.id] = profile.name;
  }
  const note = `No profile names ${someOf(unmatched.map(quote))} any more. Their devices stay until: vgpuctl apply --prune`;
  const notes = [...(unmatched.length > 0 ? [note] : []), ...[...undecided].map((what) => `${what} ${TO_DECIDE}`)];
  return { tasks, problems, unmatched, undecided: [...undecided], notes, needs, matched };
}

/** The stopped VMs that would have more room at other addresses. A broken file may be one that limits where they go. */
export function crowdedVms(view: View, { profiles, problems }: ProfileSet): VmTask[] {
  const fleet = fleetOf(view, profiles);
  const vms = problems.length + view.configProblems.length > 0 ? [] : editableVms(view.snapshot);
  return vms.flatMap((vm) => {
    const { crowded, stranded } = planRepair(fleet, vm);
    return crowded.length + stranded.length > 0 ? { vm, wants: "repair" } : [];
  });
}

/** Notes which VMs have their devices from `vms:`, since `--prune` must spare those that were set by hand. */
export function rememberMatches(store: Store, matched: FleetPlan["matched"]): void {
  if (JSON.stringify(store.memo("matchedVms") ?? {}) !== JSON.stringify(matched)) store.remember("matchedVms", matched);
}

function performTasks(
  engine: Engine,
  declared: ProfileSet,
  tasks: readonly VmTask[],
  signal?: AbortSignal,
): Promise<(Reshaped | Failure)[]> {
  return editingVms(engine, async () => {
    const requests = await eachVm(tasks, async (task) => {
      const vm = await controlOf(task.vm).find(engine.host, localIdOf(task.vm));
      return { vm, decide: (fleet: Fleet) => reshapingFor(fleet, vm, task) };
    });
    return reshapeAll(engine, requests, declared, signal);
  });
}

/** More would save little, and keep other commands from editing a VM for longer. */
const BATCH = 10;

/** VMs that have no device yet share their looks at the host, which take longer the more VMs it has. */
function inBatches(tasks: readonly VmTask[]): VmTask[][] {
  const batches: VmTask[][] = [];
  const isNew = (task?: VmTask): boolean => task?.wants === "profile" && task.isNew;
  for (const task of tasks) {
    const last = batches.at(-1);
    if (last && last.length < BATCH && isNew(last[0]) && isNew(task)) last.push(task);
    else batches.push([task]);
  }
  return batches;
}

function unmetBy(error: Failure, { vm, ...task }: VmTask): UnmetRequest {
  const profile = task.wants === "profile" ? task.profile.name : null;
  const unmet =
    error instanceof Refusal ? error.unmetRequest : unmetRequest(error.reason, profile, asClause(error.message));
  // The pools have just been filled as far as they can be, and what kept one short is reported with it.
  const hint = unmet.hint === FILL_POOL ? null : unmet.hint;
  return { ...unmet, message: forVms([vm.name]) + unmet.message, hint, vm: vm.name };
}

/**
 * Edits each VM in turn, until the signal. One that fails is added to `failed`, by its id, and one that is there already
 * is left alone.
 */
export async function reshapeVms(
  engine: Engine,
  declared: ProfileSet,
  tasks: readonly VmTask[],
  failed: Map<string, UnmetRequest>,
  signal?: AbortSignal,
): Promise<void> {
  // What one VM gives up may be what another needs.
  const due = tasks.toSorted((a, b) => Number(b.wants === "removal") - Number(a.wants === "removal"));
  for (const batch of inBatches(due.filter(({ vm }) => !failed.has(vm.id)))) {
    if (signal?.aborted) return;
    const results = await performTasks(engine, declared, batch, signal).catch((error: unknown) => {
      if (!(error instanceof Failure)) throw error;
      return batch.map(() => error);
    });
    for (const [index, task] of batch.entries()) {
      const result = results[index];
      if (result instanceof Failure && result !== STOPPED) failed.set(task.vm.id, unmetBy(result, task));
    }
  }
}

/** Changes a VM's definition, if it could not start as it is defined. */
export async function repairVm(engine: Engine, { id }: VmRef): Promise<void> {
  const declared = await loadProfiles(engine.host, { cached: true });
  const vm = await engine.withLock((session) => {
    const defined = editableVms(session.snapshot).find((each) => each.id === id);
    return defined && !changesNothing(planRepair(fleetOf(session, declared.profiles), defined)) ? defined : null;
  });
  const [result] = vm ? await performTasks(engine, declared, [{ vm, wants: "repair" }]) : [];
  if (result instanceof Failure) throw result;
}
