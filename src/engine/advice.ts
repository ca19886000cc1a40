import { loadProfiles } from "../config/load";
import { sum, unique } from "../model/collections";
import { findProfile, type Profile } from "../model/profile";
import { printable, shellWord, someOf } from "../model/text";
import { shortUuid } from "../model/uuid";
import { planAdmission } from "../planner/moves/rebalance";
import { type DeviceRequest, placeRequest } from "../planner/placement/request";
import type { UnmetRequest } from "../planner/unmet-request";
import type { View } from "./session";

// A search is made for each device.
const MAX_DEVICES = 64;

function flagsFor({ selector: { choice }, profile, count }: DeviceRequest): string {
  const what = profile
    ? `--for ${shellWord(profile.name)}`
    : `--type ${shellWord(choice.by === "type" ? choice.types.join() : "")}`;
  return count > 1 ? `${what} --count ${count}` : what;
}

/** Points a refusal to `rebalance`, if the command that it names would admit the request. */
export async function withAdvice(
  view: View,
  unmetRequest: UnmetRequest,
  requests: readonly DeviceRequest[],
): Promise<UnmetRequest> {
  if (unmetRequest.reason !== "noRoom") return unmetRequest;
  const [first] = requests;
  const count = sum(requests, (request) => request.count);
  const alike = unique(requests.map((request) => flagsFor({ ...request, count }))).length === 1;
  if (!first || !alike || count > MAX_DEVICES) return unmetRequest;
  // Reserves aside, a refusal that lists no GPUs is about a limit, which no move lifts.
  if (unmetRequest.gpus.length === 0 && !placeRequest(view.snapshot, requests, new Map()).placed) return unmetRequest;
  const { profiles, problems } = await loadProfiles(view.host, { cached: true });
  // rebalance takes a profile as it is written, so it cannot serve a request that narrows one, as --gpu does.
  const { gpus, policy } = findProfile(profiles, unmetRequest.profile) ?? { gpus: null, policy: "pack" };
  const narrowed =
    first.selector.gpus?.join() !== gpus?.join() || (first.selector.policy === "exclusive" && policy !== "exclusive");
  // Nor does it keep devices together, or find the one VF that a VM names.
  const bound = (count > 1 && first.selector.together) || first.selector.named?.by === "address";
  if (problems.length > 0 || narrowed || bound) return unmetRequest;

  const rules = { profiles, mayRestart: () => true, refused: new Map<string, string>() };
  const { moves, freed } = planAdmission(view.snapshot, requests, rules);
  if (moves.length === 0) return unmetRequest;
  const who = someOf(unique(moves.map(({ device }) => printable(device.owners[0]?.name ?? shortUuid(device.uuid)))));
  const where = someOf(unique(moves.map(({ to }) => to.gpu.address)));
  const gain = freed.length > 0 ? `free ${someOf(freed.map(({ address }) => address))}` : "make room";
  const hint = `Moving ${who} to ${where} would ${gain}. See: vgpuctl rebalance ${flagsFor({ ...first, count })}`;
  return { ...unmetRequest, hint };
}

/** The same for the first pool that `apply` could not fill. One search is enough: its moves change the others' room. */
export async function adviseOnPools(
  view: View,
  profiles: readonly Profile[],
  unmet: readonly UnmetRequest[],
): Promise<readonly UnmetRequest[]> {
  for (const [index, each] of unmet.entries()) {
    const profile = findProfile(profiles, each.profile);
    if (profile?.count == null || each.reason !== "noRoom" || each.gpus.length === 0) continue;
    return unmet.with(index, await withAdvice(view, each, [{ selector: profile, profile, count: 1 }]));
  }
  return unmet;
}
