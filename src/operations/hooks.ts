import type { Engine } from "../engine/engine";
import { collectGarbage } from "../engine/execute/garbage";
import { isDue } from "../engine/jobs/jobs";
import { reading } from "../engine/observe/reading";
import type { Observation } from "../engine/observe/snapshot";
import { Refusal } from "../engine/refusals";
import { PATHS } from "../host/host";
import { Failure, messageOf } from "../model/errors";
import type { Vm } from "../model/vm";
import { formatUnmetRequest } from "../planner/unmet-request";
import { makesOwnDevices } from "../platforms";
import type { HookCall } from "../platforms/platform";
import { isDescribedBy } from "./devices/adopt";
import { startContainer } from "./devices/containers";
import { admitVm } from "./moves/arrival";
import { hasItsMdevs, prepareVm, unprepareVm } from "./vms/lifecycle";
import { prepareContainer } from "./vms/system-containers";
import { guestsOnNamedCard } from "./vms/whole-cards";

// What happens when a platform calls its hook, whichever platform that is.

/** Whether the kernel has each device that a VM's definition notes. It does without the records if it must. */
function devicesExist({ devices, vms }: Observation, vm: Vm): boolean {
  return vm.attached.every((note) => {
    const device = devices.find((each) => isDescribedBy(each, note));
    if (!device || device.record) return device?.uuid === note.uuid;
    // Several VMs may take turns on a VF, and only a record says whose vGPU is on it now.
    return vms.every(({ id, attached }) => id === vm.id || !attached.some((other) => isDescribedBy(device, other)));
  });
}

const isOwnTrouble = (error: unknown): boolean =>
  !(error instanceof Refusal || (error instanceof Failure && error.reason !== "failed"));

/** Trouble of our own, such as a damaged database, is no reason to keep a VM from devices that are there. Null is that. */
async function failOpenIfDevicesExist<Result>(
  { host }: Engine,
  vm: Vm,
  say: (line: string) => void,
  work: Promise<Result>,
): Promise<Result | null> {
  try {
    return await work;
  } catch (error) {
    if (!isOwnTrouble(error)) throw error;
    const seen = await reading(host, ({ snapshot }) => snapshot).catch(() => null);
    const conflict = seen && guestsOnNamedCard(seen, vm);
    if (conflict) throw new Failure(conflict.reason, formatUnmetRequest(conflict));
    if (!hasItsMdevs(host.files, vm) && !(seen && devicesExist(seen, vm))) throw error;
    say(messageOf(error));
    return null;
  }
}

async function answer(engine: Engine, call: HookCall, say: (line: string) => void): Promise<string | void> {
  switch (call.wants) {
    case "prepare": {
      const devices = await failOpenIfDevicesExist(engine, call.vm, say, prepareVm(engine, call.vm, call.starter));
      return call.handOver(devices ?? []).catch(async (error: unknown) => {
        await unprepareVm(engine, call.vm);
        throw error;
      });
    }
    case "unprepare":
      await call.handBack();
      await unprepareVm(engine, call.vm, call);
      // Such a hypervisor has removed the VM's pool devices too, and the daemon brings them back.
      if (makesOwnDevices(call.vm)) engine.host.files.save(PATHS.wake, "");
      return;
    case "admit": {
      const arrival = await failOpenIfDevicesExist(engine, call.vm, say, admitVm(engine, call.vm, call.from));
      return arrival?.run ? call.rewritten(arrival.edit, arrival.run) : undefined;
    }
    case "prepare-container":
      // Its manager has found its nodes already.
      return prepareContainer(engine, call.container, call.starter).catch((error: unknown) => {
        if (!isOwnTrouble(error)) throw error;
        say(messageOf(error));
      });
    case "prepare-slice":
      return startContainer(engine, call);
    case "sync":
      await engine.withLock((session) => collectGarbage(session));
      return;
  }
}

/** Returns what the platform is to read on standard output, if anything. */
export function answerHook(engine: Engine, call: HookCall, say: (line: string) => void): Promise<string | void> {
  // The platform waits for this process, so another does what needs the platform.
  const { backend } = engine;
  return answer(engine, call, say).finally(() => {
    if (engine.jobsLeft().some((job) => isDue(job, backend.now()))) backend.wakeWorker();
  });
}
