import { loadProfiles } from "../../config/load";
import type { Engine } from "../../engine/engine";
import type { View } from "../../engine/session";
import { present, sum, uniqueBy } from "../../model/collections";
import { isOwnedBy } from "../../model/device";
import { Failure } from "../../model/errors";
import { gpuAt } from "../../model/gpu";
import { isProcess, type Owner } from "../../model/owner";
import { refOfVm } from "../../model/vm";
import { mobilityOf, type MoveRules } from "../../planner/moves/mobility";
import { type Relocation, planEvacuation, withPauses, restartsIn } from "../../planner/moves/rebalance";
import { planDisplacing } from "../../planner/moves/spares";
import { isHypervisor } from "../../platforms";
import { movingDevices } from "../vms/edit";
import { batchesOf, carryOut, type MoveOptions, oneAtATime, viewForMoves } from "./carry-out";
import { type DrainResult, evacuate, NO_ROOM, type RemainingDevice } from "./evacuate";
import { type MigrateOptions, type Migrated, migrateVm } from "./migrate";
import type { MoveBatch } from "./restart";
import { isNamedIn, type Permissions, Stoppable, VmStays } from "./stoppable";

/** The moves that take running VMs off a GPU. Free pool devices give way if that lets more of them go. */
async function planRestarts(
  view: View,
  address: string,
  allowed: Permissions,
  stoppable: Stoppable,
): Promise<readonly Relocation[]> {
  const { profiles, problems } = await loadProfiles(view.host);
  const { snapshot } = view;
  const gpu = gpuAt(snapshot.gpus, address);
  if (!gpu || problems.length > 0) return [];
  const owners = snapshot.devices.flatMap((device) => (device.gpu === address ? device.owners : []));
  const mayPause = (vm: Owner): boolean => stoppable.mayPause(view, vm);
  const mayRestart = (vm: Owner): boolean => stoppable.mayStop(vm) && owners.some(({ id }) => id === vm.id);
  const restarting = { profiles, mayRestart, refused: new Map<string, string>() };
  const pausing = { ...restarting, mayRestart: (vm: Owner) => mayRestart(vm) && mayPause(vm), pausing: true };
  const ways: MoveRules[] = [...(allowed.pause ? [pausing] : []), ...(allowed.restart ? [restarting] : [])];
  const plans = ways
    .flatMap((rules) => [planEvacuation(snapshot, gpu, rules).moves, planDisplacing(snapshot, gpu, rules)])
    .map((moves) => withPauses(moves, mayPause));
  const leaving = (moves: readonly Relocation[]): number =>
    sum(moves, ({ from, vm }) => Number(vm && from.gpu === gpu));
  return present(plans.sort((a, b) => leaving(b) - leaving(a) || restartsIn(a).length - restartsIn(b).length)[0]);
}

/** The VMs that a restart alone takes off a GPU, because their next start asks for other devices. */
function restartsWithoutMoves({ snapshot }: View, address: string, stoppable: Stoppable): MoveBatch[] {
  const mobilities = snapshot.devices.flatMap((device) =>
    device.live?.gpu === address && device.owners.length > 0 ? { device, mobility: mobilityOf(device, snapshot) } : [],
  );
  const leaving = mobilities.flatMap(({ mobility }) => (mobility.can === "leave" ? mobility.vm : []));
  return uniqueBy(leaving, ({ id }) => id)
    .filter((vm) => mobilities.every(({ device, mobility }) => mobility.can === "leave" || !isOwnedBy(device, vm)))
    .flatMap((vm) => (stoppable.mayStop(vm) ? { stops: [{ vm, pause: false }], moves: [] } : []));
}

/** Goes on with a drain by pausing or restarting the VMs that run on the GPU, to move their devices. */
export async function restartOff(
  engine: Engine,
  first: DrainResult,
  allowed: Permissions,
  options: Omit<MoveOptions, "planned">,
): Promise<DrainResult> {
  const { gpu, remaining, problems } = first;
  if (remaining.length === 0 || problems.length > 0) return first;
  const moves = [...first.moves];
  const stoppable = new Stoppable(allowed);
  /** Plans again around each VM that turns out to stay. */
  async function carryOutAll(plan: (view: View) => MoveBatch[] | Promise<MoveBatch[]>): Promise<Failure | null> {
    for (;;) {
      const { done, failure } = await carryOut(engine, await plan(await viewForMoves(engine)), options);
      moves.push(...done);
      if (!(failure instanceof VmStays)) return failure;
      if (failure.cannot === "paused") options.say(failure.message);
      stoppable.learn(failure);
    }
  }
  const failure = await oneAtATime(
    engine,
    async () =>
      (await carryOutAll(async (view) => batchesOf(await planRestarts(view, gpu, allowed, stoppable)))) ??
      (allowed.restart ? carryOutAll((view) => restartsWithoutMoves(view, gpu, stoppable)) : null),
  );
  return movingDevices(engine, async (session) => {
    const last = await evacuate(session, gpu, moves);
    const explained = (each: RemainingDevice): RemainingDevice => {
      const mobility = mobilityOf(each.device, session.snapshot);
      if (failure || !("vm" in mobility) || isNamedIn(allowed.keep, mobility.vm)) return each;
      const refusal = allowed.restart
        ? stoppable.restartRefusalOf(mobility.vm)
        : stoppable.pauseRefusalOf(session, mobility.vm);
      if (!refusal) return mobility.can === "restart" ? { ...each, ...NO_ROOM } : each;
      return {
        ...each,
        why: `its VM cannot be ${refusal.cannot}: ${refusal.why}`,
        lacksRoom: refusal.reason === "noRoom",
      };
    };
    return { ...last, remaining: last.remaining.map(explained), failure };
  });
}

/** Goes on with a drain by migrating the VMs that run on the GPU, one at a time. `migrations` is added to. */
export async function migrateOff(
  engine: Engine,
  first: DrainResult,
  keep: readonly string[],
  options: MigrateOptions,
  migrations: Migrated[],
): Promise<DrainResult> {
  const running = first.remaining
    .flatMap(({ device }) => device.owners)
    .filter((vm) => vm.running && isHypervisor(vm.kind) && !isProcess(vm) && !isNamedIn(keep, vm));
  for (const vm of uniqueBy(running, ({ id }) => id)) {
    if (options.signal.aborted) break;
    try {
      migrations.push(await migrateVm(engine, vm, options));
    } catch (error) {
      // It may have gone meanwhile, or be on its way already. That is no reason to leave the others here.
      if (!(error instanceof Failure)) throw error;
      migrations.push({ vm: refOfVm(vm), to: null, refusals: [], failure: error });
    }
  }
  const last = await movingDevices(engine, (session) => evacuate(session, first.gpu, [...first.moves]));
  return { ...last, failure: options.signal.aborted ? new Failure("failed", "Interrupted.") : null };
}

/** Why the VMs that are still on a GPU did not migrate. */
export const failuresOf = (migrations: readonly Migrated[], { remaining }: DrainResult): Failure[] =>
  migrations.flatMap(({ vm, failure }) =>
    failure && remaining.some(({ device }) => isOwnedBy(device, vm)) ? failure : [],
  );
