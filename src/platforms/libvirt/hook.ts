import { readHead } from "../../host/files";
import type { Device } from "../../model/device";
import { Failure } from "../../model/errors";
import { localIdOf } from "../../model/owner";
import type { Vm } from "../../model/vm";
import type { Hook } from "../platform";
import { parseDomain } from "./domain";
import { runXml, withEdit } from "./edit";
import { MAX_XML_BYTES } from "./xml";

const nothing = (): Promise<void> => Promise.resolve();

/** For a VM that boots, two lines: its UUID, and the note of its types, which the hook's script sets once it runs. */
function runNote(vm: Vm, prepared: readonly Device[]): string | undefined {
  const devices = vm.attached.flatMap(({ uuid }) => {
    const device = prepared.find((each) => each.uuid === uuid);
    return device?.live ? { uuid, type: device.typeName } : [];
  });
  if (vm.run || devices.length === 0 || devices.length < vm.attached.length) return undefined;
  return `${localIdOf(vm)}\n${runXml({ id: crypto.randomUUID(), devices })}`;
}

/** libvirt's qemu hook. An operation that is not named here succeeds unread: a failure at `reconnect` kills the VM. */
export const hook: Hook = {
  name: "qemu",
  summary: "For libvirt: make a VM's devices before it starts, and free them after it stops",
  positionals: {
    vm: { arity: "one", describe: "The domain's name; its XML comes on standard input" },
    operation: { arity: "one", describe: "prepare, release, restore or migrate; any other does nothing" },
    rest: { arity: "any", describe: "libvirt's other arguments" },
  },
  example: ["-- desk-07 prepare begin -", "As libvirt calls it"],
  translate(_files, [, operation = "", ...rest]) {
    const isFilter = operation === "restore" || operation === "migrate";
    if (!isFilter && operation !== "prepare" && operation !== "release") return null;
    const xml = readHead(0, MAX_XML_BYTES + 1).toString();
    let vm: Vm;
    try {
      vm = parseDomain(xml);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      // The prepare that follows refuses it.
      if (isFilter) return null;
      throw new Failure("usage", `Cannot read the domain on standard input: ${error.message}.`);
    }
    if (operation === "prepare")
      return { wants: "prepare", vm, starter: null, handOver: (devices) => Promise.resolve(runNote(vm, devices)) };
    if (operation === "release")
      return { wants: "unprepare", vm, migrated: rest.includes("migrated"), handBack: nothing };
    const from = operation === "migrate" ? "host" : "file";
    return { wants: "admit", vm, from, rewritten: (edit, run) => withEdit(xml, edit, run) };
  },
};
