import { present, unique } from "../model/collections";
import type { Gpu } from "../model/gpu";
import type { PolicyName, Profile } from "../model/profile";
import { isOpenTo, type Team, teamOfVm } from "../model/team";
import type { VmRun } from "../model/trace";
import { bestCandidate, placeGreedily } from "../planner/placement/greedy";
import { anyCanMove, type MoveClass, Arrangement, type ArrangedDevice } from "../planner/moves/arrangement";
import { directMoves } from "../planner/moves/direct";
import { candidatesFor, type Placement } from "../planner/placement/candidates";
import { roomUnderLimit } from "../planner/placement/limit";
import { loadsAfter, type ResolvedRequest } from "../planner/placement/resolved-request";
import { memoryAt, quotaExceeded, type Use } from "../planner/quotas";

export interface ReplayEvent {
  readonly time: number;
  readonly vm: string;
  readonly action: "place" | "move" | "refuse" | "stop";
  /** Where the VM goes, or where it stops; null for a refusal. */
  readonly gpu: string | null;
}

/** This shape is the JSON that programs read. */
export interface Replay {
  readonly requestedMiB: number;
  readonly refusedMiB: number;
  readonly moves: number;
  readonly requestedVms: number;
  readonly refusedVms: number;
  /** The most GPUs that were in use at once. */
  readonly peakGpus: number;
  readonly events: readonly ReplayEvent[];
}

/** What a profile asks for, whatever a card rounds that up to: its `memory`, or that of its most preferred type. */
function memoryAsked(profile: Profile, gpus: readonly Gpu[]): number {
  if (profile.choice.by !== "type") return profile.choice.memoryMiB;
  return candidatesFor(profile, gpus).sort((a, b) => a.rank - b.rank)[0]?.type.memoryMiB ?? 0;
}

/** At one moment stops come first, but for that of a VM which starts then too. */
function timeline(runs: readonly VmRun[]): { time: number; starts: boolean; run: VmRun }[] {
  return runs
    .flatMap((run) => [
      { time: run.start, turn: 1, starts: true, run },
      { time: run.end, turn: Number(run.end === run.start), starts: false, run },
    ])
    .sort((a, b) => a.time - b.time || a.turn - b.turn);
}

/** Plays a trace on empty GPUs. A null policy leaves each profile its own. No decision looks ahead in the trace. */
export function replay(
  gpus: readonly Gpu[],
  runs: readonly VmRun[],
  chosen: PolicyName | null,
  maxMoves: number,
  { teams = [], profiles = [] }: { readonly teams?: readonly Team[]; readonly profiles?: readonly Profile[] } = {},
): Replay {
  const requests = new Map(
    unique([...runs.map(({ profile }) => profile), ...profiles.filter(({ reserve }) => reserve)]).map((profile) => {
      const policy = chosen ?? profile.policy;
      const candidates = candidatesFor(profile, gpus).filter(({ gpu }) => gpu.closed === null);
      const moveClass: MoveClass = { candidates, exclusive: policy === "exclusive", restarts: true };
      return [profile, { policy, candidates, moveClass, memoryMiB: memoryAsked(profile, gpus), running: 0 }];
    }),
  );
  const arrangement = new Arrangement<VmRun>(gpus);
  const placed = new Map<VmRun, ArrangedDevice<VmRun>>();
  const events: ReplayEvent[] = [];
  const totals = { requestedMiB: 0, refusedMiB: 0, moves: 0, requestedVms: runs.length, refusedVms: 0, peakGpus: 0 };

  const uses = new Map<VmRun, Use>();
  const resolved = (profile: Profile, count: number): ResolvedRequest => ({
    ...present(requests.get(profile)),
    key: profile.name,
    count,
    existing: [],
  });

  function notePeak(): void {
    totals.peakGpus = Math.max(totals.peakGpus, arrangement.inUse().length);
  }

  /** The best place for one more device of a profile that leaves the other profiles their reserves. */
  function placeFor(profile: Profile): Placement | null {
    const { loads } = arrangement;
    const own = resolved(profile, 1);
    const best = bestCandidate(own, loads);
    const unused = [...requests]
      .map(([each, { running }]) => resolved(each, (each.reserve ?? 0) - running))
      .filter(({ count }) => count > 0);
    const kept = unused.map((each) => ({ ...each, count: each.count - Number(each.key === own.key) }));
    if (!best || unused.length === 0) return best;
    if (placeGreedily(loadsAfter(loads, [own], [{ kept: [], added: [best] }]), kept)) return best;
    const elsewhere = placeGreedily(loads, [own, ...kept])?.[0]?.added[0];
    return elsewhere ?? (unused.some(({ key }) => key === own.key) ? best : null);
  }

  for (const { time, starts, run } of timeline(runs)) {
    const { vm, profile } = run;
    const request = present(requests.get(profile));
    if (!starts) {
      const device = placed.get(run);
      if (!device) continue;
      arrangement.remove(device);
      placed.delete(run);
      uses.delete(run);
      request.running--;
      events.push({ time, vm, action: "stop", gpu: device.gpu.address });
      continue;
    }
    const team = teamOfVm(teams, vm)?.name;
    const isPastQuota = (memoryMiB: number): boolean =>
      team !== undefined && quotaExceeded(teams, [...uses.values()], { team, memoryMiB }) !== null;
    const allowed =
      roomUnderLimit(profile, request.running) > 0 && isOpenTo(profile, team) && !isPastQuota(request.memoryMiB);
    let placement = allowed ? placeFor(profile) : null;
    if (allowed && !placement && maxMoves > 0 && anyCanMove(arrangement)) {
      // The solver is not asked: it would take minutes over a trace's refusals.
      const { moves } = directMoves(arrangement, request.moveClass, { maxMoves });
      for (const move of moves ?? []) {
        const { who, moveClass } = move.device;
        placed.set(who, arrangement.move(move, moveClass));
        events.push({ time, vm: who.vm, action: "move", gpu: move.to.gpu.address });
        totals.moves++;
      }
      if (moves) notePeak();
      placement = moves && placeFor(profile);
    }
    // A card may round the profile's memory up.
    if (placement && isPastQuota(memoryAt(placement))) placement = null;
    totals.requestedMiB += request.memoryMiB;
    events.push({ time, vm, action: placement ? "place" : "refuse", gpu: placement?.gpu.address ?? null });
    if (!placement) {
      totals.refusedMiB += request.memoryMiB;
      totals.refusedVms++;
      continue;
    }
    placed.set(run, arrangement.add(run, request.moveClass, placement));
    if (team !== undefined) uses.set(run, { team, memoryMiB: memoryAt(placement) });
    request.running++;
    if (arrangement.on(placement.gpu).load.total === 1) notePeak();
  }
  return { ...totals, events };
}
