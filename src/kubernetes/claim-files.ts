import { type CdiDevice, cdiDevice, cdiSpec, saveJson } from "../cdi/spec";
import type { View } from "../engine/session";
import type { Files } from "../host/files";
import { PATHS } from "../host/host";
import { groupBy, present } from "../model/collections";
import type { CdiMount } from "../model/container-edits";
import type { Device } from "../model/device";
import { Failure } from "../model/errors";
import { offeredAt } from "../model/slice";
import { ownerVariable } from "../model/slice-variables";
import { type Allocation, ownerOf } from "./allocations";
import { attributesOf } from "./attributes";
import { DRIVER } from "./names";
import type { Attributes } from "./objects";

// What a prepared claim has on the disk: its CDI spec, and for each request the metadata that KubeVirt reads.

const KIND = `${DRIVER}/claim`;
const METADATA_FOLDER = `${PATHS.runFolder}/claims`;
const METADATA_IN_CONTAINER = "/var/run/kubernetes.io/dra-device-attributes";
const STALE_SPEC_REMEDY = "The agent writes it anew. Check that its pod runs on this node.";

const specFile = (uid: string): string => `${PATHS.cdiFolder}/${DRIVER}-claim-${uid}.json`;

export interface PreparedDevice {
  readonly requestNames: readonly string[];
  readonly poolName: string;
  readonly deviceName: string;
  readonly cdiDeviceIds: readonly string[];
}

const metadataOf = (files: Files, uid: string): string[] =>
  files.list(METADATA_FOLDER).flatMap((name) => (name.startsWith(`${uid}.`) ? `${METADATA_FOLDER}/${name}` : []));

export const isPrepared = (files: Files, uid: string): boolean => metadataOf(files, uid).length > 0;

function attributesNow({ snapshot }: View, device: Device): Attributes {
  const placement = offeredAt(snapshot.gpus, device);
  if (device.handover.by === "cdi") {
    if (!placement) throw new Failure("failed", `The GPU of ${device.uuid} is not ready. See: vgpuctl gpus`);
  } else if (!placement || device.live?.iommuGroup == null) {
    throw new Failure("failed", `${device.uuid} has no VFIO node. Are the IOMMU and the GPU's driver on?`);
  }
  return attributesOf(device.profile ?? "", placement, device.handover);
}

/**
 * A slice's nodes, limits and hooks are in its own spec, which the container is given too, and which every session
 * keeps fresh. The claim adds only the variable by which the hook tells its containers from any other.
 */
function entryOf(files: Files, allocation: Allocation, name: string, device: Device, mount: CdiMount): CdiDevice {
  if (device.handover.by !== "cdi") return cdiDevice(files, name, device, STALE_SPEC_REMEDY, [mount]);
  const env = [ownerVariable(device.uuid, ownerOf(allocation).id)];
  return { name, containerEdits: { deviceNodes: [], env, mounts: [mount] } };
}

/** `devices` has one for each of the allocation's grants. */
export function writeClaimFiles(view: View, allocation: Allocation, devices: readonly Device[]): PreparedDevice[] {
  const { files } = view.host;
  const { namespace, name, uid, podClaimName } = allocation;
  const granted = allocation.grants.map(({ request, pool, device: deviceName }, index) => {
    const device = present(devices[index]);
    return {
      request,
      pool,
      deviceName,
      device,
      attributes: attributesNow(view, device),
      cdiName: `${uid}-${device.uuid}`,
    };
  });
  const fileOf = (request: string): string => `${METADATA_FOLDER}/${uid}.${request}.json`;
  for (const [request, some] of groupBy(granted, (grant) => grant.request)) {
    const listed = some.map(({ pool, deviceName, attributes }) => ({
      driver: DRIVER,
      pool,
      name: deviceName,
      attributes,
    }));
    saveJson(files, fileOf(request), {
      apiVersion: "metadata.resource.k8s.io/v1alpha1",
      kind: "DeviceMetadata",
      metadata: { name, namespace, uid, generation: 1 },
      podClaimName: podClaimName ?? undefined,
      requests: [{ name: request, devices: listed }],
    });
  }
  const folder = podClaimName === null ? `resourceclaims/${name}` : `resourceclaimtemplates/${podClaimName}`;
  const mountOf = (request: string): CdiMount => ({
    hostPath: files.path(fileOf(request)),
    containerPath: `${METADATA_IN_CONTAINER}/${folder}/${request}/${DRIVER}-metadata.json`,
    options: ["ro", "bind"],
  });
  const entries = granted.map(({ cdiName, device, request }) =>
    entryOf(files, allocation, cdiName, device, mountOf(request)),
  );
  saveJson(files, specFile(uid), cdiSpec(KIND, entries));
  return granted.map(({ request, pool, deviceName, cdiName, device: { handover } }) => ({
    requestNames: [request],
    poolName: pool,
    deviceName,
    cdiDeviceIds: [`${KIND}=${cdiName}`, ...(handover.by === "cdi" ? [handover.name] : [])],
  }));
}

/** No container can start with the claim's devices until its files are written again. It stays prepared. */
export const withdrawSpec = (files: Files, uid: string): void => files.remove(specFile(uid));

export function removeClaimFiles(files: Files, uid: string): void {
  withdrawSpec(files, uid);
  for (const file of metadataOf(files, uid)) files.remove(file);
}
