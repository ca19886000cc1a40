import { loadProfiles } from "../config/load";
import type { Reading } from "../engine/observe/reading";
import type { Host } from "../host/host";
import { groupBy, present } from "../model/collections";
import { messageOf, rethrowIfBug } from "../model/errors";
import type { ProfileSet } from "../model/profile";
import { printable } from "../model/text";
import type { GuestSample } from "../operations/reports/top";
import { checkedOnHost } from "../operations/reports/validate";
import { type Plan, planApply } from "../planner/apply";
import { leewayOf } from "../planner/vms/definitions";
import { unreadableEntries } from "../state/boot-state";
import { CHECKS, CHECKS_OF_SYMPTOMS } from "./checks";
import type { Check, Examination, Report } from "./checks/check";
import { type Finding, findingOf, merged, type Severity } from "./finding";

/** The longest that a program is waited for, except by `doctor`. */
const PATIENCE_MS = 1000;

export interface ExamineOptions {
  /** Wait for slow programs, and read all of a large database. */
  readonly thorough?: boolean;
  /** What the caller has read already. */
  readonly declared?: ProfileSet;
  readonly guests?: GuestSample;
}

export interface CheckResult {
  readonly check: string;
  readonly findings: readonly Finding[];
  /** What to say if it has found nothing, and applies to this host. */
  readonly allIsWell: string | null;
}

export const impatient = (host: Host): Host => ({
  ...host,
  impatient: true,
  run: (program, args, options) =>
    host.run(program, args, { ...options, timeoutMs: Math.min(options?.timeoutMs ?? Infinity, PATIENCE_MS) }),
});

/** Parsing them takes longer than all the checks, but the cache is closed to users. */
export const profilesOf = (host: Host, thorough = false): Promise<ProfileSet> =>
  loadProfiles(host, { cached: host.privileged && !thorough });

function pendingPlanOf({ snapshot }: Reading, checked: ProfileSet): Plan {
  return planApply({
    snapshot,
    profiles: checked.profiles,
    frozen: checked.problems.length > 0,
    prune: false,
    refused: new Map(),
    skipped: new Set(),
    leewayOf: (device) => leewayOf(device, snapshot),
  });
}

/** A check that cannot be made is a finding itself, and does not hide the others. */
async function runCheck(check: string, run: Check, known: Omit<Examination, Severity>): Promise<CheckResult> {
  const findings: Finding[] = [];
  const reporter =
    (severity: Severity): Report =>
    (message, fix, about) =>
      void findings.push(findingOf(check, severity, message, fix, about));
  const examination = { ...known, fault: reporter("fault"), warning: reporter("warning") };
  let allIsWell = null;
  try {
    allIsWell = (await run(examination)) ?? null;
  } catch (error) {
    rethrowIfBug(error);
    const fix = known.thorough ? "Fix that, and run vgpuctl doctor again." : "vgpuctl doctor";
    examination.warning(`The check "${check}" could not be made: ${messageOf(error)}`, fix);
  }
  return { check, findings, allIsWell: findings.length === 0 ? allIsWell : null };
}

/** Runs every check, without the lock. Call it inside `reading`, while the store is open. */
export async function examine(view: Reading, options: ExamineOptions = {}): Promise<CheckResult[]> {
  const { thorough = false, guests = null, declared = await profilesOf(view.host, thorough) } = options;
  const host = thorough ? view.host : impatient(view.host);
  const checked = checkedOnHost(view, declared);
  const { steps: pendingSteps = [], shortfalls = [] } = view.store ? pendingPlanOf(view, checked) : {};
  const known = { ...view, host, declared: declared.profiles, checked, pendingSteps, shortfalls, guests, thorough };
  const all = Object.entries(CHECKS);
  const results = await Promise.all(
    all.flatMap(([check, run]) =>
      CHECKS_OF_SYMPTOMS.includes(run) ? [] : runCheck(check, run, { ...known, causes: [] }),
    ),
  );
  const found = (): Finding[] => merged(results.flatMap(({ findings }) => findings));
  for (const run of CHECKS_OF_SYMPTOMS) {
    const [check] = present(all.find(([, each]) => each === run));
    results.push(await runCheck(check, run, { ...known, causes: found() }));
  }
  // Last, because any check may be the first to read an entry.
  const ofEntries = unreadableEntries(host.files).map(({ file, problem, fix }) =>
    findingOf("database", "fault", `${printable(file)} ${problem}, so this report may be wrong.`, `${fix}.`, {
      subject: file,
    }),
  );
  const byCheck = groupBy([...ofEntries, ...found()], ({ check }) => check);
  return all.map(([check]) => ({
    ...present(results.find((result) => result.check === check)),
    findings: byCheck.get(check) ?? [],
  }));
}

/** All that is wrong with the host, with the faults first. Call it inside `reading`. */
export async function findingsOf(view: Reading, options: ExamineOptions = {}): Promise<Finding[]> {
  const all = (await examine(view, options)).flatMap(({ findings }) => findings);
  // What cannot be read may be the cause of any other finding.
  const unreadable = unreadableEntries(view.host.files).map(({ file }) => file);
  const rank = ({ subject, severity }: Finding): number =>
    unreadable.includes(subject) ? 2 : Number(severity === "fault");
  return all.sort((a, b) => rank(b) - rank(a));
}
