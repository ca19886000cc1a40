import { sum } from "../../model/collections";
import { teamsOf } from "../../model/config";
import { Failure } from "../../model/errors";
import { type OwnerRef, STAND_IN } from "../../model/owner";
import type { Profile } from "../../model/profile";
import { type Account, accountOf, isOpenTo, teamOfVm } from "../../model/team";
import { quote, someOf } from "../../model/text";
import { memoryOfDevice, pastQuota, quotaExceeded, usesOf } from "../../planner/quotas";
import { isHypervisor } from "../../platforms";
import { refuse } from "../refusals";
import type { Session, View } from "../session";

const accountFor = ({ config }: View, owner: OwnerRef): Account =>
  isHypervisor(owner.kind) ? { team: teamOfVm(teamsOf(config), owner.name)?.name } : accountOf(owner);

/** Checked when a device is given. A VM that has one already keeps it, and root's own commands may use any profile. */
export function requireOpenTo(view: View, profile: Profile, owner: OwnerRef): void {
  const { user, team } = accountFor(view, owner);
  if (isOpenTo(profile, team) || (team === undefined && !isHypervisor(owner.kind))) return;
  const whose = `${quote(user ?? owner.name)} is in ${team === undefined ? "no team" : `the team ${quote(team)}`}`;
  throw new Failure(
    "forbidden",
    `${quote(profile.name)} is only for ${someOf((profile.teams ?? []).map(quote))}, and ${whose}.`,
  );
}

/** Refuses an owner that is about to run on this much memory in all of `uuids`, and on what it has besides. */
export function requireWithinQuota(
  session: Session,
  owner: OwnerRef,
  { uuids, memoryMiB, profile }: { uuids: ReadonlySet<string | null>; memoryMiB: number; profile: string | null },
): void {
  // Whoever edits a guest stands in for it, and the guest is checked when it starts.
  if (isHypervisor(owner.kind) && owner.id.endsWith(STAND_IN)) return;
  const { gpus, devices } = session.snapshot;
  const account = accountFor(session, owner);
  // A quota that has been lowered takes nothing away, also from a VM that we have stopped for a move.
  if (account.team === undefined || session.store.jobs.find(owner, "start")) return;
  const had = devices.filter(({ uuid, held, owners }) => held && owners[0]?.id === owner.id && uuids.has(uuid));
  if (memoryMiB <= sum(had, (device) => memoryOfDevice(gpus, device))) return;
  const uses = usesOf({ gpus, devices: devices.filter((device) => !had.includes(device)) });
  const excess = quotaExceeded(teamsOf(session.config), uses, { ...account, memoryMiB });
  if (excess) throw refuse(session, pastQuota(excess, profile), owner);
}
