import type { Host } from "../../host/host";
import { type Claim, claimOf, type StoredClaim } from "../../model/claim";
import { present, uniqueBy } from "../../model/collections";
import type { Handover, LiveDevice } from "../../model/device";
import { isProcess, type Owner, platformNameOf, STAND_IN, UNKNOWN_OWNER } from "../../model/owner";
import { accountOf, type Team, teamOfVm } from "../../model/team";
import { type Inventory, isHypervisor, PLATFORMS } from "../../platforms";
import type { Scene } from "../../platforms/platform";
import type { Hardware } from "../../schemes/hardware";
import { byTarget, claimsOfVms } from "./vm-claims";

export interface Ownership {
  readonly owners: readonly Owner[];
  readonly held: boolean;
}

/** Whether a stored claim still protects its device. */
export function claimStands(claim: StoredClaim, scene: Scene): boolean {
  if (claim.role !== "lease") return (claim.bootId ?? scene.now.bootId) === scene.now.bootId;
  const platform = PLATFORMS.find(({ kind }) => kind === platformNameOf(claim.owner));
  return claim.bootId === scene.now.bootId && present(platform).leaseStands(claim, scene);
}

/** Returns the function that says who has a device. `stored` are the stored claims that stand. */
export function findOwners(
  { privileged }: Host,
  { holdersOf }: Hardware,
  scene: Scene & { readonly inventory: Inventory },
  stored: readonly StoredClaim[],
  teams: readonly Team[],
): (uuid: string, handover: Handover, live: LiveDevice | null, vacated: boolean) => Ownership {
  const { inventory } = scene;
  const [named, storedOn] = [claimsOfVms(inventory), byTarget(stored.map(claimOf))];
  const ownersMayBeHidden = !privileged || inventory.unreadable.length > 0;

  function holding(live: LiveDevice): Owner[] {
    const holders = holdersOf(live);
    // A pod's VMM is only a process to the host, so it goes by the name of the pod's claim.
    const reserver = stored.find(({ role, uuid }) => role === "reserved" && uuid === live.uuid)?.owner;
    return PLATFORMS.flatMap((platform) => platform.holding(live, holders, scene)).map((owner) =>
      isProcess(owner) ? { ...owner, ...reserver } : owner,
    );
  }

  /** A VM has the team that names it now. A container or a process has the account that it was admitted under. */
  function withAccount(owner: Owner, uuid: string): Owner {
    const lease = storedOn.get(uuid)?.find((claim) => claim.owner.id === owner.id);
    const account = isHypervisor(platformNameOf(owner)) ? { team: teamOfVm(teams, owner.name)?.name } : lease?.owner;
    return account?.team === undefined ? owner : { ...owner, ...accountOf(account) };
  }

  return (uuid, handover, live, vacated) => {
    const target = { by: "uuid", uuid } as const;
    const claims: Claim[] = [
      ...(live ? holding(live).map((owner) => ({ owner, target, held: true })) : []),
      ...named.on(uuid),
      ...(handover.by === "address" && !vacated ? handover.addresses.flatMap(named.on) : []),
      ...inventory.ownersOfUuid(uuid).map((owner) => ({ owner, target, held: false })),
      ...(storedOn.get(uuid) ?? []),
    ];
    // A container engine only stands in for its container.
    const counted = live?.container ? claims.filter(({ owner }) => !owner.id.endsWith(STAND_IN)) : claims;
    const all = counted.sort((a, b) => Number(b.held) - Number(a.held)).map(({ owner }) => withAccount(owner, uuid));
    const owners = all.length > 1 ? uniqueBy(all, ({ id }) => id) : all;
    // A standby device that waits for its VM's definition to name it takes no room meanwhile.
    const held = counted[0]?.held === true && !(vacated && counted[0].owner.id.endsWith(STAND_IN));
    return { owners: owners.length === 0 && ownersMayBeHidden ? [UNKNOWN_OWNER] : owners, held };
  };
}
