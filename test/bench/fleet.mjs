// What a command costs among hundreds and thousands of VMs, in CPU time.
import { busyHost, filesSettled, launch, powerOff } from "./busy-host.mjs";
import { bareStartMs, cpuMsOfWork, reportTime, run, timesOf } from "./tools.mjs";

const NEW_VMS = 40;

function commands(report, host, among, limits) {
  const call = (operation) => run(...host.hook(1, operation), host.xmlOf(1));
  const works = {
    prepare: () => (call("prepare"), launch(host, 1)),
    "start and started"() {
      call("start");
      run(...host.startedHook(1), host.xmlOf(1));
      if (!host.hasTypesNoted(1)) throw new Error("The VM's types were not noted.");
    },
    "stopped and release": () => (powerOff(host, 1), call("stopped"), call("release")),
    "list --json": () => host.vgpuctl("list", "--json"),
    status: () => host.vgpuctl("status"),
  };
  const times = timesOf(works);
  for (const [name, time] of Object.entries(times)) reportTime(report, `${name}, ${among}`, time, limits[name]);
  const inAll = (unit) => times.prepare[unit] + times["start and started"][unit] + times["stopped and release"][unit];
  const life = { ms: inAll("ms"), starts: inAll("starts") };
  reportTime(report, `every process of a VM's start and stop, ${among}`, life, limits.life);
}

/** What `apply` adds for each VM that a profile has come to name. */
async function newVms(report, host, among, limit) {
  const idleMs = cpuMsOfWork(() => host.vgpuctl("apply"));
  for (let index = 0; index < NEW_VMS; index++) {
    const xml = `<domain><name>new${index}</name><uuid>${crypto.randomUUID()}</uuid><devices/></domain>`;
    host.write(`/etc/libvirt/qemu/new${index}.xml`, xml);
  }
  host.write("/etc/vgpuctl/profiles/new.yaml", "name: new\ntype: T4-1Q\nvms: [new*]\n");
  await filesSettled();
  const ms = (cpuMsOfWork(() => host.vgpuctl("apply")) - idleMs) / NEW_VMS;
  const served = JSON.parse(host.vgpuctl("list", "--json").stdout).filter(({ profile }) => profile === "new");
  if (served.length !== NEW_VMS) throw new Error(`apply has served ${served.length} of ${NEW_VMS} VMs.`);
  reportTime(report, `each new VM that vms: serves, ${among}`, { ms, starts: ms / bareStartMs(20) }, limit);
}

const LIMITS = {
  300: { prepare: 7, status: 7, life: 12, newVm: 3 },
  3000: { life: 16, newVm: 3 },
};

export default async function fleet(report) {
  for (const [count, limits] of Object.entries(LIMITS)) {
    const host = await busyHost(Number(count));
    const among = `among ${count} VMs`;
    commands(report, host, among, limits);
    await newVms(report, host, among, limits.newVm);
  }
}
