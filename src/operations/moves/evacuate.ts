import { loadProfiles } from "../../config/load";
import { moveStandby } from "../../engine/claims/standby";
import { execute } from "../../engine/execute/execute";
import { collectGarbage } from "../../engine/execute/garbage";
import { planOutsideLock } from "../../engine/execute/long-plan";
import { relocate } from "../../engine/execute/relocate";
import type { Observation } from "../../engine/observe/snapshot";
import { type Session, waitForOthers } from "../../engine/session";
import { type Device, hasContainer } from "../../model/device";
import { Failure } from "../../model/errors";
import { ALL_GPUS, gpuAt } from "../../model/gpu";
import type { Problem } from "../../model/profile";
import { occupancyOf } from "../../planner/capacity/occupancy";
import { mobilityOf } from "../../planner/moves/mobility";
import { planEvacuation, type Relocation } from "../../planner/moves/rebalance";
import { planDisplacing } from "../../planner/moves/spares";
import { refusalKey } from "../../planner/placement/candidates";
import { type DeviceStep, labelOf } from "../../planner/steps";
import { standbyByVm } from "../../planner/vms/standby-moves";
import { nounOf } from "../../platforms/owner-names";

export const NO_ROOM = { why: "no other GPU has room for it", lacksRoom: true };

export interface RemainingDevice {
  readonly device: Device;
  readonly why: string;
  /** It could move, if another GPU took it. */
  readonly lacksRoom: boolean;
}

export interface DrainResult {
  readonly gpu: string;
  readonly moves: readonly Relocation[];
  readonly remaining: readonly RemainingDevice[];
  /** Moves that a driver refused. */
  readonly driverErrors: readonly string[];
  /** While there are any, nothing is moved: a broken profile may be one that limits where its devices go. */
  readonly problems: readonly Problem[];
  /** Why restarting or pausing its VMs stopped short. */
  readonly failure?: Failure | null;
}

/** A stopped VM's device takes no room, but its VM cannot start while it names this GPU. */
const isTiedTo = ({ lifetime, handover, gpu, owners }: Device, address: string): boolean =>
  lifetime === "on-demand" && handover.by === "address" && gpu === address && owners.length > 0;

function userOf(device: Device): string {
  if (hasContainer(device)) return "container";
  const owner = device.owners.find(({ running }) => running) ?? device.owners[0];
  return owner ? nounOf(owner) : "last user";
}

const whoRuns = (device: Device): string => `its ${userOf(device)} is running`;
const whoStopped = (device: Device): string => `its ${userOf(device)} has only just stopped`;

function whyRemaining(device: Device, scene: Observation, frozen: boolean): RemainingDevice {
  const mobility = mobilityOf(device, scene);
  const stays = (why: string): RemainingDevice => ({ device, why, lacksRoom: false });
  if (hasContainer(device) || device.held) return stays(whoRuns(device));
  if (mobility.can !== "move") return stays(mobility.can === "stay" ? mobility.why : whoRuns(device));
  if (device.graceMs > 0) return stays(whoStopped(device));
  if (frozen) return stays("a profile or config.yaml must be fixed first");
  return { device, ...NO_ROOM };
}

/** Why a device must stay in the kernel of a drained host; null if it need not. */
function whyInKernel(device: Device, { controlled }: Observation): string | null {
  const { record, owners, held, graceMs } = device;
  if (hasContainer(device) || held || owners.some(({ running }) => running)) return whoRuns(device);
  if (owners.some(({ kind }) => kind === "unknown")) return "its owner cannot be read";
  if (owners.some(({ kind }) => !controlled.includes(kind) && kind !== "assigned")) return "its owner may use it yet";
  if (record?.intent) return "its driver has not finished a request";
  return graceMs > 0 ? whoStopped(device) : null;
}

/**
 * Takes the devices that nothing runs on out of the kernel, and with them the GPU instances and MPS daemons that would
 * keep a driver loaded. Each record keeps its place, so no VM is edited.
 */
async function vacateHost(session: Session): Promise<DrainResult> {
  const errors = new Map<string, string>();
  const inKernel = ({ devices, gpus }: Observation): Device[] =>
    devices.filter(({ live }) => live && gpuAt(gpus, live.gpu)?.closed !== "ignored");
  for (;;) {
    const { snapshot } = session;
    const devices = inKernel(snapshot)
      .filter((device) => device.record && !errors.has(device.uuid) && !whyInKernel(device, snapshot))
      .map((device): DeviceStep => ({ action: "evict", device, why: "its host is drained", keepsPlace: true }));
    const stop = await execute(session, { devices });
    if (!stop) break;
    errors.set(stop.uuid, stop.message);
  }
  const remaining = inKernel(session.snapshot).flatMap((device) => {
    const why = whyInKernel(device, session.snapshot) ?? errors.get(device.uuid);
    return why ? { device, why, lacksRoom: false } : [];
  });
  const driverErrors = remaining.flatMap(({ device, why }) =>
    why === errors.get(device.uuid) ? `${labelOf(device)} could not be removed: ${why}.` : [],
  );
  return { gpu: ALL_GPUS, moves: [], remaining, driverErrors, problems: [] };
}

/** Moves off a closed GPU the devices that no VM is using. `moves` is added to, so that it outlasts a restart. */
export async function evacuate(session: Session, address: string, moves: Relocation[]): Promise<DrainResult> {
  waitForOthers(session);
  await collectGarbage(session);
  if (address === ALL_GPUS) return vacateHost(session);
  const { profiles, problems: invalid } = await loadProfiles(session.host);
  const problems = [...session.configProblems, ...invalid];
  const refused = new Map<string, string>();
  const inUse = new Set<string>();
  const driverErrors: string[] = [];

  function plan(snapshot: Observation, displacing: boolean): readonly Relocation[] {
    const waits = (device: Device): boolean => device.graceMs > 0 || inUse.has(device.uuid);
    const devices = snapshot.devices.map((device) => (waits(device) ? { ...device, held: true } : device));
    const gpu = gpuAt(snapshot.gpus, address);
    if (!gpu || problems.length > 0) return [];
    const rules = { profiles, mayRestart: () => false, refused };
    const scene = { ...snapshot, devices };
    return displacing ? planDisplacing(scene, gpu, rules) : planEvacuation(scene, gpu, rules).moves;
  }

  /** False if a move failed, and the rest must be planned anew. */
  async function moveAll(displacing: boolean): Promise<boolean> {
    const planned = await planOutsideLock(
      session,
      (snapshot) => plan(snapshot, displacing),
      (all) => all.flatMap(({ from, to }) => [from.gpu.address, to.gpu.address]),
    );
    for (const move of planned) {
      try {
        await relocate(session, move.device.uuid, move);
        moves.push(move);
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        driverErrors.push(error.message);
        if (error.reason === "inUse") inUse.add(move.device.uuid);
        else refused.set(refusalKey(move.to.gpu.address, move.to.type.id), error.message);
        return false;
      }
    }
    return true;
  }
  for (const displacing of [false, true]) while (!(await moveAll(displacing)));
  const standby = problems.length > 0 ? [] : standbyByVm(session.snapshot, ({ gpu }) => gpu === address);
  for (const devices of standby) await moveStandby(session, devices, profiles);

  const { placedDevices } = occupancyOf(session.snapshot);
  const remaining = session.snapshot.devices
    .filter((device) => placedDevices.get(device.uuid)?.gpu.address === address || isTiedTo(device, address))
    .map((device) => (inUse.has(device.uuid) ? { ...device, held: true } : device))
    .map((device) => whyRemaining(device, session.snapshot, problems.length > 0));
  return { gpu: address, moves, remaining, driverErrors, problems };
}
