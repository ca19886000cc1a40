import type { Files } from "../../host/files";
import type { Host } from "../../host/host";
import { present } from "../../model/collections";
import { Failure } from "../../model/errors";
import { localIdOf } from "../../model/owner";
import { quote } from "../../model/text";
import type { DeviceEdit, NewAttachment, VmRef } from "../../model/vm";
import { type HostPci, MAX_HOSTPCI, type Settings } from "./config";
import { loadVmConfig, requireQuorum, requireUnlocked } from "./config-files";
import { withDisplay } from "./display";
import { type Hookscript, saveSnippet, withOurs, withoutOurs } from "./hookscript";
import { loadMappings } from "./mappings";
import { isVgpuType, mappingId, noteOf, uuidOf } from "./names";
import { awaitsVfs, gpusOf, type MappingSpec, canProvide, writeMapping } from "./our-mappings";
import { type Reading, setValues, type Values } from "./set-values";
import { functionsTaken } from "./vm";

type Added = NewAttachment & NonNullable<NewAttachment["pciMapping"]>;

/** A device that has no record keeps the type that the VM asks for now. */
function addedOf(files: Files, device: NewAttachment, replaced: HostPci | undefined): Added {
  if (device.pciMapping) {
    const { type, gpus } = device.pciMapping;
    return { ...device, type, gpus: gpus.filter((gpu) => canProvide(files, gpu, type) || awaitsVfs(files, gpu, type)) };
  }
  const { type, mapping } = present(noteOf(present(replaced)));
  return { ...device, type, gpus: gpusOf(files, loadMappings(files).get(mapping) ?? []) };
}

function readingOf({ next: { hostpci, args, hookscript }, digest }: { next: Settings; digest: string }): Reading {
  const entries = hostpci.map(({ index, text }) => [`hostpci${index}`, text] as const);
  return { values: new Map([...entries, ["args", args || null], ["hookscript", hookscript]]), digest };
}

/** Indexes that the VM does not use, now or from its next start. */
function freeIndexes(files: Files, vm: VmRef, count: number): number[] {
  const { current, next } = loadVmConfig(files, localIdOf(vm));
  const used = [...current.hostpci, ...next.hostpci].map(({ index }) => index);
  const free = [...Array(MAX_HOSTPCI).keys()].filter((index) => !used.includes(index));
  if (free.length >= count) return free.slice(0, count);
  throw new Failure(
    "usage",
    `Proxmox gives a VM ${MAX_HOSTPCI} PCI devices, and ${quote(vm.name)} has ${used.length}.`,
  );
}

export const uuidsFor = (files: Files, vm: VmRef, count: number): string[] =>
  freeIndexes(files, vm, count).map((index) => uuidOf(localIdOf(vm), index));

function entryOf(files: Files, vm: VmRef, settings: Settings, device: DeviceEdit["remove"][number]): HostPci {
  const mappings = loadMappings(files);
  const found =
    settings.hostpci.find((entry) => uuidOf(localIdOf(vm), entry.index) === device.uuid) ??
    settings.hostpci.find((entry) =>
      functionsTaken(files, entry, mappings).some((each) => device.addresses.includes(each)),
    );
  if (found) return found;
  throw new Failure(
    "usage",
    `${quote(vm.name)} names ${device.uuid} in its args. Take it out with: qm set ${localIdOf(vm)} --args`,
  );
}

/** A device that replaces another keeps what the guest sees of it, such as `pcie` and `rombar`. */
function hostPciText({ profile, type }: Added, replaced: HostPci | undefined, { isQ35 }: Settings): string {
  const kept = replaced?.text.split(",").filter((part) => /^(?!(host|mapping|mdev|driver)=).*=/.test(part.trim()));
  // We bind such a function ourselves, and Proxmox cannot where the card does not probe its VFs.
  const how = isVgpuType(type) ? `mdev=${type}` : "driver=keep";
  return [`mapping=${mappingId(profile, type)}`, how, ...(kept ?? (isQ35 ? ["pcie=1"] : []))].join(",");
}

/** Proxmox gives each `hostpciN` the first VF that is reserved for its VM, and would reset one of another type. */
function requireSupported(files: Files, vm: VmRef, add: readonly Added[], staying: readonly HostPci[]): void {
  const mappings = loadMappings(files);
  const others = staying.flatMap((entry) => noteOf(entry) ?? []);
  for (const { type, gpus, handover } of add) {
    if (gpus.length === 0) throw new Failure("noRoom", `No GPU offers ${quote(type)} now. See: vgpuctl gpus`);
    const sharesCards = (mapping: string): boolean =>
      gpusOf(files, mappings.get(mapping) ?? []).some((gpu) => gpus.includes(gpu));
    const clash =
      handover.by === "address" && others.find((other) => other.type !== type && sharesCards(other.mapping));
    if (clash)
      throw new Failure(
        "usage",
        `${quote(vm.name)} has a ${clash.type}, and Proxmox cannot keep two types on one VM's VFs apart.`,
      );
  }
}

interface EditPlan {
  readonly mappings: readonly MappingSpec[];
  /** Those that the added devices will have. */
  readonly uuids: readonly string[];
  readonly before: Reading;
  readonly after: Values;
  readonly hookscript: Hookscript | null;
}

/** Works out an edit, and fails for all that can be foreseen. It changes nothing. */
export async function planEdit(host: Host, vm: VmRef, edit: DeviceEdit): Promise<EditPlan> {
  const { files } = host;
  const { next, digest } = loadVmConfig(files, localIdOf(vm));
  requireQuorum(files);
  requireUnlocked(vm, next.lock);
  const leaving = edit.remove.map((device) => entryOf(files, vm, next, device));
  const add = edit.add.map((device, at) => addedOf(files, device, leaving[at]));
  const staying = next.hostpci.filter((entry) => !leaving.includes(entry));
  requireSupported(files, vm, add, staying);

  const before = readingOf({ next, digest });
  const after = new Map(before.values);
  const indexes = [
    ...leaving.map(({ index }) => index),
    ...freeIndexes(files, vm, Math.max(0, add.length - leaving.length)),
  ];
  let { args } = next;
  for (const [at, index] of indexes.entries()) {
    const device = add[at];
    after.set(`hostpci${index}`, device ? hostPciText(device, leaving[at], next) : null);
    const display = device ? device.display : "off";
    if (display) args = withDisplay(args, index, display);
  }
  after.set("args", args || null);

  const hookscript = add.length > 0 || staying.some(noteOf) ? await withOurs(host, next.hookscript) : null;
  if (hookscript) after.set("hookscript", hookscript.volume);
  else after.set("hookscript", await withoutOurs(host, next.hookscript));
  const uuids = indexes.slice(0, add.length).map((index) => uuidOf(localIdOf(vm), index));
  const mappings = add.map(({ profile, type, gpus }, at) => {
    const { source } = leaving[at] ?? {};
    const isSameProfile = leaving[at] !== undefined && noteOf(leaving[at])?.profile === profile;
    return {
      id: mappingId(profile, type),
      type,
      gpus,
      replaces: source && "mapping" in source ? source.mapping : undefined,
      keepsPermissions: isSameProfile,
    };
  });
  return { mappings, uuids, before, after, hookscript };
}

/** The VM's config is written last, and by one `qm set`. A mapping or a snippet that no VM uses does no harm. */
export async function editDevices(host: Host, vm: VmRef, edit: DeviceEdit): Promise<void> {
  const { files } = host;
  const plan = await planEdit(host, vm, edit);
  if (plan.hookscript) saveSnippet(files, plan.hookscript);
  for (const mapping of plan.mappings) await writeMapping(host, mapping);
  const read = (): Reading => readingOf(loadVmConfig(files, localIdOf(vm)));
  await setValues(host, { ref: vm, program: "qm", read }, plan.before, plan.after);
}
