import { present, sum } from "../../model/collections";
import type { Device } from "../../model/device";
import type { Gpu } from "../../model/gpu";
import type { Owner } from "../../model/owner";
import { findProfile } from "../../model/profile";
import { type Candidate, candidatesFor, isOpen, type Placement } from "../placement/candidates";
import { bestCandidate } from "../placement/greedy";
import type { DeviceRequest } from "../placement/request";
import { isExclusive } from "../placement/resolved-request";
import { selectorOf } from "../placement/selectors";
import type { VmScene } from "../vms/definitions";
import { directMoves, type PendingDevice } from "./direct";
import { type ArrangedDevice, type Arrangement, FIXED, isMovable, type Move } from "./arrangement";
import { arrangementOf, mobilityOf, type MoveRules } from "./mobility";
import { type MoveProblem, optimize } from "./optimize";
import { ReservedRoom } from "./reserved-room";

/** A move of a real device, with the running VM that it restarts or pauses. */
export interface Relocation {
  readonly device: Device;
  readonly from: Placement;
  readonly to: Placement;
  readonly vm: Owner | null;
  /** Its VM is saved and resumed, and not restarted. */
  readonly pause?: boolean;
  /** Free pool devices that are in its way are taken out of the kernel. */
  readonly displaces?: boolean;
}

/** Pauses each VM that may be paused and whose devices all keep their types. */
export function withPauses(moves: readonly Relocation[], mayPause: (vm: Owner) => boolean): Relocation[] {
  const retyped = new Set(moves.flatMap(({ vm, from, to }) => (from.type.name === to.type.name ? [] : vm?.id)));
  return moves.map((move) =>
    move.vm && mayPause(move.vm) && !retyped.has(move.vm.id) ? { ...move, pause: true } : move,
  );
}

export const restartsIn = (moves: readonly Relocation[]): Relocation[] => moves.filter(({ vm, pause }) => vm && !pause);

export interface Rebalancing {
  readonly moves: readonly Relocation[];
  /** The GPUs that the moves leave empty. */
  readonly freed: readonly Gpu[];
  /** A work limit was reached, so a better plan may exist. */
  readonly bounded: boolean;
}

/** Simplex iterations for one question to the solver. */
const ITERATION_LIMIT = 10_000;

/** Null stands for a device that is being admitted. */
type Who = Device | null;

/** An arrangement, and the moves that have led to it. */
class MovePlan implements Rebalancing {
  bounded = false;
  /** What making room for the last device takes at least, by any moves. */
  atLeast = 0;
  readonly moves: Relocation[] = [];
  readonly arrangement: Arrangement<Who>;

  constructor(
    private readonly scene: VmScene,
    private readonly start: Arrangement<Who>,
  ) {
    this.arrangement = start.copy();
  }

  get freed(): Gpu[] {
    return this.start.inUse().filter((gpu) => this.arrangement.on(gpu).devices.every(({ who }) => who === null));
  }

  get restarts(): number {
    return sum(this.moves, ({ vm }) => Number(vm !== null));
  }

  get result(): Rebalancing {
    return { moves: this.moves, freed: this.freed, bounded: this.bounded };
  }

  /** Makes the direct moves that give one device room. False if there are none. */
  makeRoom(pending: PendingDevice): boolean {
    const { moves, atLeast } = directMoves(this.arrangement, pending, {});
    this.atLeast = atLeast;
    for (const move of moves ?? []) this.move(move);
    return moves !== null;
  }

  move(move: Move<Who>): void {
    const { who, gpu, type } = move.device;
    const device = present(who);
    const mobility = mobilityOf(device, this.scene);
    this.moves.push({ device, from: { gpu, type }, to: move.to, vm: mobility.can === "restart" ? mobility.vm : null });
    this.arrangement.move(move);
  }

  /** The solver's plan from the same start, if it has one. */
  optimized(goal: MoveProblem<Who>): MovePlan | null {
    const { moves, proven } = optimize(this.scene.solver, this.start, goal, ITERATION_LIMIT);
    this.bounded = !proven;
    if (!moves) return null;
    const plan = new MovePlan(this.scene, this.start);
    plan.bounded = this.bounded;
    for (const move of moves) plan.move(move);
    return plan;
  }
}

const withoutRestarts = (rules: MoveRules): MoveRules => ({ ...rules, mayRestart: () => false });

/** The host as it may be rearranged: first with no restarts, and then with them if that allows any more. */
function arrangementsOf(scene: VmScene, rules: MoveRules): Arrangement<Who>[] {
  const all: Arrangement<Who> = arrangementOf(scene, rules);
  const restarts = all.devices.some((device) => isMovable(device) && device.moveClass.restarts);
  return restarts ? [arrangementOf(scene, withoutRestarts(rules)), all] : [all];
}

/** The best by each measure in turn, where less is better. Among equals it is the first. */
function best(plans: readonly (MovePlan | null)[], ...measures: ((plan: MovePlan) => number)[]): MovePlan | undefined {
  const compare = (a: MovePlan, b: MovePlan): number => measures.map((of) => of(a) - of(b)).find(Boolean) ?? 0;
  return plans.filter((plan) => plan !== null).sort(compare)[0];
}

const moveCount = ({ moves }: MovePlan): number => moves.length;
const restartCount = ({ restarts }: MovePlan): number => restarts;

/** The fewest moves that admit all the devices beside the reserves. No VM is restarted where other moves will do. */
export function planAdmission(
  scene: VmScene,
  requests: readonly DeviceRequest[],
  rules: MoveRules,
): Rebalancing & { readonly admitted: boolean } {
  const asked = requests.map(({ selector, count }) => ({
    candidates: candidatesFor(selector, scene.gpus).filter((candidate) => isOpen(candidate, rules.refused)),
    exclusive: isExclusive(selector),
    count,
  }));
  const wanted = [...asked, ...new ReservedRoom(scene, rules.profiles, requests).sets];
  function admitsOne(plan: MovePlan, pending: PendingDevice): boolean {
    if (!plan.makeRoom(pending)) return false;
    const { candidates, exclusive } = pending;
    const placement = bestCandidate({ candidates, policy: exclusive ? "exclusive" : "pack" }, plan.arrangement.loads);
    plan.arrangement.add(null, FIXED, present(placement), exclusive);
    return true;
  }

  let bounded = false;
  for (const start of arrangementsOf(scene, rules)) {
    const direct = new MovePlan(scene, start);
    const pending = wanted.flatMap((set) => Array<PendingDevice>(set.count).fill(set));
    const admitted = pending.every((device) => admitsOne(direct, device));
    const fewest = pending.length === 1 ? direct.atLeast : 0;
    if (fewest === Infinity) continue;
    if (admitted && direct.moves.length === fewest) return { ...direct.result, admitted };

    const weight = start.devices.length + 1;
    const moveCost = ({ moveClass }: ArrangedDevice<Who>): number => weight + Number(moveClass.restarts);
    const solved = direct.optimized({ wanted, moveCost });
    const plan = best([admitted ? direct : null, solved], moveCount, restartCount);
    if (plan) return { ...plan.result, admitted: true };
    bounded = direct.bounded;
  }
  return { admitted: false, moves: [], freed: [], bounded };
}

/** Room for one of these is an empty GPU, among those that are open and in use. */
function wholeGpus(arrangement: Arrangement<Who>): Candidate[] {
  const open = arrangement.inUse().filter(({ closed }) => !closed);
  return open.map((gpu) => ({ gpu, type: present(arrangement.on(gpu).devices[0]).type, rank: 0 }));
}

const emptyGpus = (arrangement: Arrangement<Who>): Gpu[] =>
  arrangement.gpus.filter((gpu) => arrangement.on(gpu).load.total === 0);

/** Empties one GPU after another, the cheapest first, and fills no empty one. It passes over one that costs reserved room. */
function gather(plan: MovePlan, reserved: ReservedRoom): MovePlan {
  const { arrangement } = plan;
  const passed = new Set<Gpu>();
  for (;;) {
    const candidates = wholeGpus(arrangement).filter(({ gpu }) => !passed.has(gpu));
    const { moves } = directMoves(arrangement, { candidates, exclusive: true }, { barred: emptyGpus(arrangement) });
    if (!moves) return plan;
    const after = arrangement.copy();
    for (const move of moves) after.move(move);
    if (reserved.fitsBeside(after.loads)) for (const move of moves) plan.move(move);
    else passed.add(present(moves.at(-1)).device.gpu);
  }
}

/** Frees the most GPUs that the reserves allow; among such plans, that with the fewest restarts and then the fewest moves. */
export function planGathering(scene: VmScene, rules: MoveRules): Rebalancing {
  const reserved = new ReservedRoom(scene, rules.profiles);
  const keepsReserves = (plan: MovePlan | null): boolean => !plan || reserved.fitsBeside(plan.arrangement.loads);
  const plans = arrangementsOf(scene, rules).flatMap((start) => {
    const direct = gather(new MovePlan(scene, start), reserved);
    const restartCost = start.devices.length + 1;
    const moveCost = ({ moveClass }: ArrangedDevice<Who>): number => (moveClass.restarts ? restartCost : 1);
    const candidates = wholeGpus(start);
    const gain = sum(start.devices, moveCost) + 1;
    const whole = { candidates, exclusive: true, count: 0, extra: candidates.length, gain };
    if (candidates.length === 0 || start.inUse().length <= 1) return [direct];
    const goal = { wanted: [whole], moveCost, barred: emptyGpus(start) };
    // To the solver a GPU that has a reserve's room is not free, so it is told of the reserves only when it must be.
    const solved = direct.optimized(goal);
    return [direct, keepsReserves(solved) ? solved : direct.optimized({ ...goal, wanted: [whole, ...reserved.sets] })];
  });
  return present(best(plans, ({ freed }) => -freed.length, restartCount, moveCount)).result;
}

/** Moves what it can off a GPU that is closed, owners' devices first. They take reserved room only if there is no other. */
export function planEvacuation(scene: VmScene, gpu: Gpu, rules: MoveRules): Rebalancing {
  const start: Arrangement<Who> = arrangementOf(scene, rules);
  const owned = ({ who }: ArrangedDevice<Who>): number => Number(present(who).owners.length > 0);
  const leaving = start
    .on(gpu)
    .devices.filter(isMovable)
    .sort((a, b) => owned(b) - owned(a) || (b.type.memoryMiB ?? 0) - (a.type.memoryMiB ?? 0));
  const direct = new MovePlan(scene, start);
  for (const device of leaving) {
    if (!direct.makeRoom(device.moveClass)) continue;
    const { policy } = selectorOf(present(device.who), findProfile(rules.profiles, present(device.who).profile));
    const { candidates } = device.moveClass;
    direct.move({ device, to: present(bestCandidate({ candidates, policy }, direct.arrangement.loads)) });
  }
  const left = ({ arrangement }: MovePlan): readonly ArrangedDevice<Who>[] =>
    arrangement.on(gpu).devices.filter(isMovable);
  const reserved = new ReservedRoom(scene, leaving.length > 0 ? rules.profiles : []);
  const isDone = left(direct).length === 0 && direct.moves.length === leaving.length;
  if (isDone && reserved.fitsBeside(direct.arrangement.loads)) return direct.result;

  // Room for a reserve outweighs all moves of others, each device that leaves outweighs both, and an owner's outweighs
  // all without an owner.
  const gain = start.devices.length;
  const weight = gain * (1 + reserved.count);
  const moveCost = (device: ArrangedDevice<Who>): number =>
    device.gpu === gpu ? -weight * (1 + owned(device) * leaving.length) : 1;
  const wanted = reserved.sets.map((set) => ({ ...set, count: 0, extra: set.count, gain }));
  const plans = [direct, direct.optimized({ wanted: [], moveCost })];
  // Such a plan keeps room for one at least, so it cannot take the place of the other.
  if (wanted.length > 0) plans.push(direct.optimized({ wanted, moveCost }));
  return present(
    best(
      plans,
      (plan) => sum(left(plan), owned),
      (plan) => left(plan).length,
      (plan) => reserved.shortfall(plan.arrangement.loads),
      moveCount,
    ),
  ).result;
}
