import { groupBy, present } from "../../model/collections";
import type { Device, Snapshot } from "../../model/device";
import { type DeviceSelector, findProfile, type Profile } from "../../model/profile";
import { offeredAt } from "../../model/slice";
import { occupancyOf } from "../capacity/occupancy";
import { room } from "../capacity/rules";
import { candidatesFor, isNamedByUuid } from "../placement/candidates";
import { type DeviceRequest, placeRequest } from "../placement/request";
import { placeBesideReserves, reservesOf, unlimitedProfileOf } from "../placement/reserves";
import { selectorOf } from "../placement/selectors";
import { placeStandby } from "../placement/standby";
import { withStoppedVmsStarting } from "../placement/stopped-vms";
import { isAtRest, mayChangeAddress, type VmScene } from "./definitions";

/** What an on-demand device will be at its next start, wherever that is. */
export function standbySelectorOf(device: Device, profiles: readonly Profile[]): DeviceSelector {
  return findProfile(profiles, device.profile) ?? { ...selectorOf(device, null), named: undefined };
}

/** An on-demand device that is out of the kernel, and whose stopped VM may be told of another place. */
export function isMovableStandby(device: Device, scene: VmScene): boolean {
  const { lifetime, live, record, owners } = device;
  const isStandby = lifetime === "on-demand" && !live && !record?.intent && !record?.pinned && owners.length > 0;
  return isStandby && isAtRest(device, scene) && mayChangeAddress(device, scene);
}

/** The wanted standby devices that are named by address and may get another, VM by VM. */
export function standbyByVm(scene: VmScene, isWanted: (device: Device) => boolean): Device[][] {
  const devices = scene.devices.filter(
    (device) =>
      device.handover.by === "address" && device.parent && isWanted(device) && isMovableStandby(device, scene),
  );
  return [...groupBy(devices, ({ owners }) => owners[0]?.id).values()];
}

const whereNamed = (device: Device, profiles: readonly Profile[]): DeviceSelector => ({
  ...standbySelectorOf(device, profiles),
  named: { by: "address", parent: device.parent },
});

const requestWhereNamed = (device: Device, profiles: readonly Profile[]): DeviceRequest => ({
  selector: whereNamed(device, profiles),
  profile: unlimitedProfileOf(device),
  count: 1,
});

/** Whether a device can never be made where its VM looks for it, as on a drained, failed or swapped card, but can elsewhere. */
export function isStranded(device: Device, scene: VmScene, profiles: readonly Profile[]): boolean {
  if (device.lifetime !== "on-demand" || device.live) return false;
  const { gpus, dormant } = scene;
  const candidates = candidatesFor(standbySelectorOf(device, profiles), gpus);
  // A card that is not ready yet, as early in a boot, will have it again.
  const hasHome =
    device.handover.by === "uuid"
      ? dormant.length > 0 || candidates.some(isNamedByUuid)
      : dormant.some(({ address }) => address === device.gpu) ||
        gpus.some(
          ({ address, closed }) => address === device.gpu && (closed === "stalled" || closed === "setting-up"),
        ) ||
        candidatesFor(whereNamed(device, profiles), gpus).some(
          ({ gpu }) => gpu.closed !== "drained" && gpu.closed !== "failed",
        );
  return !hasHome && candidates.some(({ gpu }) => gpu.closed === null) && isMovableStandby(device, scene);
}

/** Whether a VM's standby devices could not be made now at the addresses that it names. */
export function areBlocked(devices: readonly Device[], snapshot: Snapshot, profiles: readonly Profile[]): boolean {
  const isTaken = ({ parent }: Device): boolean =>
    snapshot.devices.some(({ live }) => live?.parent === present(parent));
  const requests = devices.map((device) => requestWhereNamed(device, profiles));
  return (
    devices.some(isTaken) || !placeBesideReserves(snapshot, requests, reservesOf(snapshot, profiles), new Map()).placed
  );
}

/** Returns the function that gives those of a stopped VM's devices whose card is short of room, while another has some. */
export function crowdedFinder(scene: VmScene, profiles: readonly Profile[]): (devices: readonly Device[]) => Device[] {
  const everyVm = withStoppedVmsStarting(scene);
  if (!everyVm) return () => [];
  const [now, atOnce] = [occupancyOf(scene), occupancyOf(everyVm)];
  const takenVfs = new Set(scene.devices.map(({ live }) => live?.parent));
  const reserves = reservesOf(scene, profiles);

  // An answer is the same for all devices that are alike, and there may be thousands.
  const answers = new Map<string, boolean>();
  function once(key: string, ask: () => boolean): boolean {
    answers.set(key, answers.get(key) ?? ask());
    return present(answers.get(key));
  }

  function isRoomReserved(device: Device): boolean {
    const requests = [requestWhereNamed(device, profiles)];
    const isRefused = (): boolean =>
      placeRequest(scene, requests, new Map()).placed &&
      !placeBesideReserves(scene, requests, reserves, new Map()).placed;
    return once(`reserved ${device.gpu} ${device.profile}`, isRefused);
  }

  function isBlocked(device: Device): boolean {
    const home = offeredAt(scene.gpus, device);
    if (!home || home.gpu.closed) return false;
    return (
      takenVfs.has(present(device.parent)) ||
      room(home.gpu, present(now.loads.get(home.gpu)), home.type) === 0 ||
      (reserves.length > 0 && isRoomReserved(device))
    );
  }

  /** Whether they fit in `view` on the cards that a move would give them. If not, every plan would move them again. */
  function hasRoom(view: Snapshot, devices: readonly Device[]): boolean {
    const first = present(devices[0]);
    const selector: DeviceSelector = { ...standbySelectorOf(first, profiles), named: { by: "address", parent: null } };
    const request = { selector, profile: findProfile(profiles, first.profile), count: devices.length };
    if (selector.together) return false;
    return once(`${view === scene} ${devices.length} ${first.profile} ${first.type}`, () => {
      const moved = placeStandby(scene, request, {}, { now: true, reserving: profiles });
      if (!moved.placed) return false;
      const gpus = moved.places.map(({ gpu }) => gpu.address);
      return placeRequest(view, [{ ...request, selector: { ...selector, gpus }, profile: null }], new Map()).placed;
    });
  }

  return (devices) => {
    const tied = devices.filter(
      (device) =>
        !device.live && device.handover.by === "address" && offeredAt(scene.gpus, device)?.gpu.closed === null,
    );
    return [...groupBy(tied, ({ profile }) => profile).values()].flatMap((alike) => {
      const blocked = alike.filter(isBlocked);
      const unplaced = alike.filter(({ uuid }) => !atOnce.placedDevices.has(uuid));
      const moving =
        unplaced.length > 0 && hasRoom(everyVm, unplaced)
          ? unplaced
          : blocked.length > 0 && hasRoom(scene, blocked)
            ? blocked
            : [];
      return moving.every((device) => isMovableStandby(device, scene)) ? moving : [];
    });
  };
}
