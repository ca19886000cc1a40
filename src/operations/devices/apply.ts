import { loadProfiles } from "../../config/load";
import { adviseOnPools } from "../../engine/advice";
import type { Engine } from "../../engine/engine";
import { deviceChangeOf } from "../../engine/execute/changes";
import { reasonOfDriverError } from "../../engine/execute/device-ops";
import type { Progress, Stop } from "../../engine/execute/device-tasks";
import { execute } from "../../engine/execute/execute";
import { collectGarbage } from "../../engine/execute/garbage";
import { setUpGpus } from "../../engine/execute/gpu-setup";
import { planOutsideLock } from "../../engine/execute/long-plan";
import { reobserve } from "../../engine/observe/observe";
import { unreadableNotes } from "../../engine/observe/snapshot";
import { noteRefusal } from "../../engine/refusals";
import { type Session, type View, waitForOthers } from "../../engine/session";
import { unique } from "../../model/collections";
import type { Snapshot } from "../../model/device";
import { gravest, type Reason } from "../../model/errors";
import { findProfile, type Problem, type Profile, type ProfileSet } from "../../model/profile";
import { plural, quote, someOf } from "../../model/text";
import { shortUuid } from "../../model/uuid";
import { type Plan, planApply } from "../../planner/apply";
import { mayServe } from "../../planner/gpu-setup";
import { gpusOfStep } from "../../planner/steps";
import { hostProblems } from "../../planner/unknown-types";
import { type UnmetRequest, unmetRequest } from "../../planner/unmet-request";
import { leewayOf } from "../../planner/vms/definitions";
import { ineffectiveSettings } from "../../vendors/ineffective-settings";
import { runJobs } from "../jobs";
import { evacuateFailedGpus } from "../moves/failed-gpus";
import { type FleetPlan, planFleet, rememberMatches, reshapeVms } from "../vms/fleet";
import { rewriteAll, rewritesFor } from "../vms/rewrites";
import { checkHealth } from "./health";

/** This shape, with `changes` before it, is the JSON that programs read. */
export interface Report {
  readonly shortfalls: readonly UnmetRequest[];
  readonly problems: readonly Problem[];
  readonly notes: readonly string[];
  readonly searchBounded: boolean;
}

export function reasonOf({ problems, shortfalls }: Report): Reason | null {
  return gravest([...problems.map((): Reason => "usage"), ...shortfalls.map(({ reason }) => reason)]);
}

/** What has failed, and is left alone. `apply` adds to it, and a caller may keep it from one run to the next. */
export interface Failures {
  /** A driver's error, by `refusalKey`. */
  readonly placements: Map<string, string>;
  /** By a device's UUID, or by the name of a profile for which no device could be made. */
  readonly devices: Map<string, UnmetRequest>;
  readonly gpus: Map<string, UnmetRequest>;
}

const noFailures = (): Failures => ({ placements: new Map(), devices: new Map(), gpus: new Map() });

export interface ApplyOptions {
  readonly prune: boolean;
  readonly failures: Failures;
  /** Whether to switch VFs and modes. */
  readonly setsUpGpus: boolean;
  /** The caller will not look at the snapshot again. */
  readonly last?: boolean;
  readonly progress?: Progress;
}

const SUSPENDED = "This host is drained, so nothing is set up or made until: vgpuctl undrain --all";

// Each round ends at a driver error that the next one avoids. This is for a kernel that contradicts itself.
const MAX_ROUNDS = 1000;

function recordFailure(session: Session, failures: Failures, stop: Stop, round: number): void {
  const { step, uuid, kind, message, removing } = stop;
  const { profile } = deviceChangeOf(step);
  if ("to" in step && !removing && kind !== "attribute") {
    const { address } = step.to.gpu;
    noteRefusal(failures.placements, session.snapshot, step.to, message, round);
    if (kind === "stalled") failures.devices.set(uuid, unmetRequest("failed", profile, `${address}: ${message}`));
    return;
  }
  const isNew = step.action === "create";
  const what = removing ? `remove ${shortUuid(uuid)}` : `set up ${isNew ? quote(profile ?? "") : shortUuid(uuid)}`;
  const unmet = unmetRequest(reasonOfDriverError(stop), profile, `Could not ${what}: ${message}`);
  failures.devices.set(isNew ? (profile ?? "") : uuid, unmet);
}

/** Plans, executes, and plans again with what the drivers' answers have taught. Returns the last plan. */
async function converge(
  session: Session,
  profiles: readonly Profile[],
  frozen: boolean,
  options: ApplyOptions,
): Promise<Plan> {
  const { prune, failures, progress } = options;
  for (let round = 0; ; round++) {
    const skipped = new Set(failures.devices.keys());
    const input = { profiles, frozen, prune, refused: failures.placements, skipped };
    const plan = await planOutsideLock(
      session,
      (snapshot) => planApply({ ...input, snapshot, leewayOf: (device) => leewayOf(device, snapshot) }),
      ({ steps }) => steps.flatMap(gpusOfStep),
    );
    const { amended, steps, shortfalls, bounded } = plan;
    if (round >= MAX_ROUNDS && steps.length > 0) {
      const message = `Gave up after ${MAX_ROUNDS} plans, with ${plural(steps.length, "step")} still to do`;
      const hint = "A driver fails, or does not keep its changes. See: vgpuctl history, and dmesg";
      return { ...plan, shortfalls: [unmetRequest("failed", null, message, hint), ...shortfalls] };
    }
    if (amended.length > 0) {
      session.store.transaction(() => amended.forEach((record) => session.store.put(record)));
      await reobserve(session);
    }
    // New devices may take the room of a stopped VM's, which is then looked for elsewhere.
    const last = options.last && shortfalls.length === 0 && session.snapshot.vms.length === 0;
    const stop = await execute(session, { devices: steps }, { progress, last, around: plan.kept });
    if (stop) recordFailure(session, failures, stop, round);
    // What a driver shows after a change can be more than was predicted, so a plan that fell short is made again.
    else if (steps.length === 0 || shortfalls.length === 0 || bounded) return plan;
  }
}

/** Room that is missing may be on a card whose offering is not known yet. That is then said, and is no failure. */
function unlessUnpredictable(
  { dormant }: Snapshot,
  profiles: readonly Profile[],
  unmet: readonly UnmetRequest[],
): Pick<Report, "shortfalls" | "notes"> {
  const cards = dormant.filter(({ unpredictable }) => unpredictable);
  const mayFit = ({ reason, profile }: UnmetRequest): boolean => {
    const selector = findProfile(profiles, profile);
    return reason === "noRoom" && cards.some((card) => !selector || mayServe(card, selector));
  };
  const waiting = unique(unmet.filter(mayFit).flatMap(({ profile }) => (profile === null ? [] : quote(profile))));
  return {
    shortfalls: unmet.filter((each) => !mayFit(each)),
    notes: [
      ...cards.map(
        ({ address, model }) =>
          `What ${address} (${model}) will offer is not known until it is set up, so apply may do more than this.`,
      ),
      ...(waiting.length > 0 ? [`Whether there is room for ${someOf(waiting)} depends on that.`] : []),
    ],
  };
}

/** Brings the host as near to the profiles and config.yaml as it can get. */
export async function applyProfiles(session: Session, declared: ProfileSet, options: ApplyOptions): Promise<Report> {
  // Another command's unfinished work would look like room, or like devices that are missing.
  waitForOthers(session);
  await collectGarbage(session);
  const invalid = [...session.configProblems, ...declared.problems];
  if (session.snapshot.hostDrained)
    return { shortfalls: [], problems: invalid, notes: [SUSPENDED], searchBounded: false };
  const setup = { profiles: declared.profiles, frozen: invalid.length > 0, failed: options.failures.gpus };
  const notSetUp = options.setsUpGpus ? await setUpGpus(session, setup) : [];
  const ineffective = options.setsUpGpus
    ? ineffectiveSettings(session.host.files, session.config, session.snapshot)
    : [];

  const unknown = hostProblems(declared.profiles, session.snapshot);
  const problems = [...invalid, ...unknown.values()];
  const profiles = declared.profiles.filter((profile) => !unknown.has(profile));
  const notMoved = await evacuateFailedGpus(session, options.failures.gpus);
  if (options.prune && problems.length === 0)
    await execute(session, { records: session.snapshot.gone.map((gpu) => ({ action: "forget", gpu })) });
  const plan = await converge(session, profiles, problems.length > 0, options);

  const { shortfalls, notes } = unlessUnpredictable(session.snapshot, profiles, plan.shortfalls);
  const frozen = problems.length > 0 ? ["Nothing is removed or moved until that is fixed."] : [];
  const failed = [...session.snapshot.failures].map(
    ([address, { why }]) => `${address} ${why}, and takes nothing new.`,
  );
  return {
    shortfalls: [...unique([...notSetUp, ...notMoved]), ...options.failures.devices.values(), ...shortfalls],
    problems,
    notes: [...frozen, ...failed, ...ineffective, ...unreadableNotes(session.snapshot), ...notes, ...plan.notes],
    searchBounded: plan.bounded,
  };
}

interface Round {
  readonly view: View;
  readonly declared: ProfileSet;
  readonly report: Report;
  readonly fleet: FleetPlan;
}

/** The pools first, under the host lock, and then without it the VMs that take devices from them. */
export async function apply(engine: Engine, request: Pick<ApplyOptions, "prune" | "progress">): Promise<Report> {
  const options = { ...request, failures: noFailures(), setsUpGpus: true, last: true };
  const work = async (session: Session): Promise<Round> => {
    // Read under the lock: a command that had to wait must not apply what has been edited since.
    const declared = await loadProfiles(session.host);
    const report = await applyProfiles(session, declared, options);
    const fleet = planFleet(session, declared.profiles, { frozen: report.problems.length > 0, prune: request.prune });
    rememberMatches(session.store, fleet.matched);
    return { declared, view: session, report, fleet };
  };

  await checkHealth(engine);
  let round = await engine.withLock(work, { likelyWrites: true });
  // The GPUs are not as they will be, so nothing that a hypervisor has of them is rewritten.
  if (round.view.snapshot.hostDrained) return round.report;
  const unserved = new Map<string, UnmetRequest>();
  // First, since a VM can start only on the GPUs that its hypervisor knows of.
  const rewrites = rewritesFor(round.view, request.prune);
  await rewriteAll(engine, rewrites, unserved);
  const jobs = engine.jobsLeft().length > 0 ? await runJobs(engine, { retry: true }) : null;
  if (jobs || rewrites.length > 0) round = await engine.withLock(work);
  if (round.fleet.tasks.length > 0) {
    await reshapeVms(engine, round.declared, round.fleet.tasks, unserved);
    // The VMs have given up devices, and taken some from one pool to another.
    round = await engine.withLock(work);
    const left = rewritesFor(round.view, request.prune).filter(
      ({ what }) => !rewrites.some((done) => done.what === what),
    );
    if (request.prune) await rewriteAll(engine, left, unserved);
  }
  const { view, declared, report, fleet } = round;
  return {
    ...report,
    shortfalls: [...(await adviseOnPools(view, declared.profiles, report.shortfalls)), ...unserved.values()],
    problems: [...report.problems, ...fleet.problems],
    notes: [...report.notes, ...fleet.notes, ...(jobs?.troubles ?? [])],
  };
}
