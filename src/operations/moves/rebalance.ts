import { loadProfiles } from "../../config/load";
import { moveStandby } from "../../engine/claims/standby";
import type { Engine } from "../../engine/engine";
import { unreadableNotes } from "../../engine/observe/snapshot";
import { type Session, type View } from "../../engine/session";
import { present, unique } from "../../model/collections";
import { Failure } from "../../model/errors";
import type { Owner } from "../../model/owner";
import { formatProblem } from "../../model/profile";
import { sameName } from "../../model/text";
import { occupancyOf } from "../../planner/capacity/occupancy";
import type { MoveRules } from "../../planner/moves/mobility";
import {
  planAdmission,
  planGathering,
  type Rebalancing,
  type Relocation,
  restartsIn,
  withPauses,
} from "../../planner/moves/rebalance";
import { type DeviceRequest, placeRequest } from "../../planner/placement/request";
import { placeBesideReserves, reservesOf } from "../../planner/placement/reserves";
import { formatUnmetRequest } from "../../planner/unmet-request";
import { areBlocked, standbyByVm } from "../../planner/vms/standby-moves";
import { type DeviceKind, resolveKind } from "../devices/device-kind";
import { startOwedVms } from "../jobs";
import { movingDevices } from "../vms/edit";
import { batchesOf, carryOut, type MoveOptions, oneAtATime, viewForMoves } from "./carry-out";
import { type Restarted, restartedBy, vmsOf } from "./restart";
import { type Permissions, requireKnownVms, Stoppable, VmStays } from "./stoppable";

export interface RebalanceRequest extends Permissions {
  /** What to admit; null to free whole GPUs. */
  readonly of: DeviceKind | null;
  readonly count: number;
}

export interface Proposal {
  readonly plan: Rebalancing;
  /** A plan that frees more than `plan`, which restarts nothing because that was not allowed. */
  readonly bolder: Rebalancing | null;
  readonly notes: readonly string[];
}

function admission({ snapshot }: View, request: DeviceRequest, rules: MoveRules): Rebalancing {
  const direct = placeBesideReserves(snapshot, [request], reservesOf(snapshot, rules.profiles), rules.refused);
  if (direct.placed) return { moves: [], freed: [], bounded: false };
  const { unmetRequest } = direct;
  // Reserves aside, one that lists no GPUs is about a limit, which no move lifts.
  if (unmetRequest.gpus.length === 0 && !placeRequest(snapshot, [request], rules.refused).placed)
    throw new Failure(unmetRequest.reason, formatUnmetRequest(unmetRequest));
  const plan = planAdmission(snapshot, [request], rules);
  if (plan.moves.length > 0) return plan;
  const verdict = plan.bounded
    ? "No moves that make room were found within the search's bound."
    : "No moves would make room.";
  throw new Failure("noRoom", [formatUnmetRequest(unmetRequest), verdict, ...unreadableNotes(snapshot)].join("\n"));
}

async function propose(view: View, goal: RebalanceRequest, stoppable: Stoppable): Promise<Proposal> {
  const declared = await loadProfiles(view.host);
  const problems = [...view.configProblems, ...declared.problems];
  if (problems.length > 0) {
    throw new Failure("usage", [...problems.map(formatProblem), "Nothing is moved until that is fixed."].join("\n"));
  }
  const { snapshot } = view;
  const rules: MoveRules = {
    profiles: declared.profiles,
    mayRestart: (vm) => stoppable.mayStop(vm),
    refused: new Map(),
  };
  const mayPause = (vm: Owner): boolean => stoppable.mayPause(view, vm);
  const pausing: MoveRules = { ...rules, mayRestart: (vm) => stoppable.mayStop(vm) && mayPause(vm), pausing: true };
  const marked = (plan: Rebalancing): Rebalancing => ({ ...plan, moves: withPauses(plan.moves, mayPause) });
  const proposal = (plan: Rebalancing, bolder: Rebalancing | null = null): Proposal => {
    const unpaused = vmsOf(restartsIn([...plan.moves, ...(bolder?.moves ?? [])]));
    const refusals = unpaused.flatMap((vm) => stoppable.pauseRefusalOf(view, vm)?.message ?? []);
    return { plan, bolder, notes: [...unreadableNotes(snapshot), ...refusals] };
  };

  const { of, count } = goal;
  if (of) {
    const request = { ...(await resolveKind(of, snapshot, () => declared)), count };
    const plan = marked(admission(view, request, rules));
    const gentle = goal.pause && restartsIn(plan.moves).length > 0 && planAdmission(snapshot, [request], pausing);
    return proposal(gentle && gentle.admitted ? marked(gentle) : plan);
  }
  const best = marked(planGathering(snapshot, rules));
  if (restartsIn(best.moves).length === 0 || (goal.restart && !goal.pause)) return proposal(best);
  const gentle = marked(planGathering(snapshot, pausing));
  if (gentle.freed.length >= best.freed.length) return proposal(gentle);
  return goal.restart || gentle.moves.length === 0 ? proposal(best) : proposal(gentle, best);
}

/** Room on one card is no help to a stopped VM that names another, so such VMs move to it. Returns their names. */
async function unblockStopped(session: Session, profile: string): Promise<string[]> {
  const { profiles } = await loadProfiles(session.host, { cached: true });
  const moved: string[] = [];
  for (const devices of standbyByVm(session.snapshot, (device) => sameName(device.profile ?? "", profile.trim()))) {
    if (!areBlocked(devices, session.snapshot, profiles)) continue;
    if (!(await moveStandby(session, devices, profiles, { now: true })))
      moved.push(present(devices[0]?.owners[0]).name);
  }
  return moved;
}

export interface Rebalanced extends Proposal, Restarted {
  /** Stopped VMs that were given the address of a card with room. */
  readonly unblocked: readonly string[];
}

/** Plans and moves, and plans again around each VM that turns out to stay. */
async function proposeAndMove(
  engine: Engine,
  goal: RebalanceRequest,
  options: MoveOptions,
): Promise<Proposal & Restarted> {
  const stoppable = new Stoppable(goal);
  const earlier: Relocation[] = [];
  const refusals: string[] = [];
  for (;;) {
    const view = await viewForMoves(engine);
    const { plan, bolder, notes } = await propose(view, goal, stoppable).catch((error: unknown) => {
      throw error instanceof Failure ? new Failure(error.reason, [...refusals, error.message].join("\n")) : error;
    });
    await options.planned(plan);
    const message = `Nothing ${earlier.length > 0 ? "more " : ""}was moved: that restarts ${restartedBy(plan.moves)}.`;
    const hint = `To allow it, add --restart-vms${goal.pause ? "" : ", or try --pause-vms"}.`;
    const { done, failure } =
      !goal.restart && restartsIn(plan.moves).length > 0
        ? { done: [], failure: new Failure("inUse", `${message} ${hint}`) }
        : await carryOut(engine, batchesOf(plan.moves), options);
    if (failure instanceof VmStays) {
      stoppable.learn(failure);
      refusals.push(failure.message);
      earlier.push(...done);
      continue;
    }
    const { loads } = occupancyOf(view.snapshot);
    const emptied = view.snapshot.gpus.filter(
      (gpu) => loads.get(gpu)?.total === 0 && earlier.some(({ from }) => from.gpu.address === gpu.address),
    );
    return {
      plan: { ...plan, moves: [...earlier, ...plan.moves], freed: [...emptied, ...plan.freed] },
      bolder: bolder && { ...bolder, freed: [...emptied, ...bolder.freed] },
      notes: unique([...refusals, ...notes]),
      done: [...earlier, ...done],
      failure,
    };
  }
}

export function rebalance(engine: Engine, goal: RebalanceRequest, options: MoveOptions): Promise<Rebalanced> {
  return oneAtATime(engine, async () => {
    await engine.withLock(async (session) => {
      requireKnownVms(session, goal.keep);
      if (goal.of) await resolveKind(goal.of, session.snapshot, () => loadProfiles(session.host));
    });
    await startOwedVms(engine);
    const result = await proposeAndMove(engine, goal, options);
    const profile = !result.failure && goal.of && "profile" in goal.of ? goal.of.profile : null;
    const unblocked =
      profile === null ? [] : await movingDevices(engine, (session) => unblockStopped(session, profile));
    return { ...result, unblocked };
  });
}
