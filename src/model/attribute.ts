import { quote } from "./text";

/** A path inside the device's sysfs folder, and what to write to it. */
export type Attribute = readonly [path: string, value: string];

// In every device's folder, these lead out of it or would end it.
const NOT_SETTINGS = [
  "remove",
  "uevent",
  "driver",
  "driver_override",
  "subsystem",
  "mdev_type",
  "iommu_group",
  "physfn",
  "reset",
  "rescan",
  "config",
  "enable",
  "sriov_numvfs",
];

/** Why a path and value cannot be an attribute; null if they can. Links are checked again when it is written. */
export function attributeProblem([path, value]: Attribute): string | null {
  if (
    !/^\w[\w.:-]*(\/\w[\w.:-]*)*$/.test(path) ||
    NOT_SETTINGS.includes(path.split("/")[0] ?? "") ||
    path === "nvidia/current_vgpu_type"
  ) {
    return `${quote(path)} is not a setting inside the device's folder, such as nvidia/vgpu_params.`;
  }
  if (!value.isWellFormed()) return `the value of ${quote(path)} holds half a surrogate pair, which is no character.`;
  return Buffer.byteLength(value) < 4096 ? null : `the value of ${quote(path)} is longer than sysfs takes, 4095 bytes.`;
}

export function sameAttributes(a: readonly Attribute[], b: readonly Attribute[]): boolean {
  return JSON.stringify(a) === JSON.stringify(b);
}
