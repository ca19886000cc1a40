import { lookUp } from "../../host/accounts";
import { PATHS } from "../../host/host";
import { present, unique } from "../../model/collections";
import { teamsOf } from "../../model/config";
import { matchesPattern } from "../../model/patterns";
import { formatSize } from "../../model/quantities";
import { findTeam, isOpenTo, type Team } from "../../model/team";
import { didYouMean, plural, quote } from "../../model/text";
import { candidatesFor } from "../../planner/placement/candidates";
import { reservesOf, unusedReserve } from "../../planner/placement/reserves";
import { memoryAt } from "../../planner/quotas";
import { HYPERVISORS } from "../../platforms";
import type { Check, Examination } from "./check";

const EDIT = `Correct that in ${PATHS.config}.`;

async function members({ name, users, vms }: Team, { snapshot, host, thorough, warning }: Examination): Promise<void> {
  const about = { subject: name };
  const isKnown = async (entry: string): Promise<boolean> => {
    const [database, key] = entry.startsWith("@") ? (["group", entry.slice(1)] as const) : (["passwd", entry] as const);
    return (await lookUp(database, key, thorough ? undefined : 1000)) === key;
  };
  for (const entry of users) {
    const what = entry.startsWith("@") ? "group" : "user";
    if (!(await isKnown(entry)))
      warning(`The team ${quote(name)} names ${quote(entry)}, and there is no such ${what}.`, EDIT, about);
  }
  // The snapshot has only the VMs and system containers that name host devices.
  const namesAny = (isNamed: (vm: string) => boolean): boolean =>
    snapshot.vms.some((vm) => isNamed(vm.name)) ||
    snapshot.choices.some(({ owner }) => isNamed(owner.name)) ||
    HYPERVISORS.some((each) => each.listVms(host.files, isNamed).length > 0);
  for (const pattern of host.privileged ? vms : [])
    if (!namesAny((vm) => matchesPattern(pattern, vm)))
      warning(`The team ${quote(name)} names the VMs ${quote(pattern)}, and there is none.`, EDIT, about);
}

function quotas(team: Team, { snapshot, checked, warning }: Examination): void {
  const sizes = checked.profiles
    .filter((profile) => isOpenTo(profile, team.name))
    .flatMap((profile) => candidatesFor(profile, snapshot.gpus).map(memoryAt));
  const smallest = sizes.length > 0 ? Math.min(...sizes) : 0;
  for (const [key, quota] of Object.entries({ memory: team.memoryMiB, memoryPerUser: team.memoryPerUserMiB })) {
    if (quota === null || quota >= smallest) continue;
    const message = `The ${key} of the team ${quote(team.name)} is ${formatSize(quota)}, which is less than any device that it may use.`;
    warning(message, `Raise it to ${formatSize(smallest)} or more in ${PATHS.config}.`, { subject: team.name });
  }
}

function reserves({ snapshot, checked, fault }: Examination): void {
  const kept = reservesOf(snapshot, checked.profiles);
  for (const profile of checked.profiles) {
    const short = unusedReserve(profile, snapshot) - (kept.find(({ name }) => name === profile.name)?.count ?? 0);
    if (short === 0) continue;
    const reserve = present(profile.reserve);
    fault(
      `${quote(profile.name)} reserves room for ${plural(reserve, "device")}, and there is none for ${short} of them.`,
      `Free devices of other profiles, or lower its reserve to ${reserve - short}.`,
      { subject: profile.name },
    );
  }
}

export const teams: Check = async (examination) => {
  const { config, checked, fault } = examination;
  const all = teamsOf(config);
  reserves(examination);
  for (const { name, teams: named = [] } of checked.profiles) {
    for (const unknown of unique(named.filter((each) => !findTeam(all, each)))) {
      const guess = didYouMean(
        unknown,
        all.map((team) => team.name),
      );
      fault(
        `${quote(name)} is for the team ${quote(unknown)}, and there is no such team.${guess}`,
        `Correct its teams, or add that team to ${PATHS.config}.`,
        { subject: name },
      );
    }
  }
  for (const team of all) quotas(team, examination);
  await Promise.all(all.map((team) => members(team, examination)));
  if (all.length > 0) return `${plural(all.length, "team")}, whose members are all known.`;
};
