import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { demoHost } from "./tools.mjs";

const PORTS = Array.from(
  { length: 26 },
  (_, index) =>
    `<controller type='pci' index='${index}' model='pcie-root-port'><model name='pcie-root-port'/>` +
    `<target chassis='${index}' port='0x${index}'/>\n<address type='pci' domain='0x0000' bus='0x00' slot='0x02' function='0x${index % 8}'/></controller>`,
).join("\n");

/** Until then, files are too young for their index to trust. */
export const filesSettled = () => sleep(2100);

/** 16 T4s, and VMs of 6 KB of XML that each have the record of an on-demand device. */
export async function busyHost(count) {
  const host = demoHost("T4x16", "name: desk\ntype: T4-1Q\n");
  const fileOf = (index) => `/etc/libvirt/qemu/vm${index}.xml`;
  host.write(
    fileOf(0),
    `<domain><name>vm0</name><uuid>${crypto.randomUUID()}</uuid><devices>${PORTS}</devices></domain>`,
  );
  host.vgpuctl("install");
  host.vgpuctl("attach", "vm0", "desk");
  const xmlOf = (index) => fs.readFileSync(host.root + fileOf(index), "utf8");
  for (let index = 1; index < count; index++) {
    const fresh = {};
    const copy = xmlOf(0).replace(
      /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g,
      (old) => (fresh[old] ??= crypto.randomUUID()),
    );
    host.write(fileOf(index), copy.replace("vm0", `vm${index}`));
  }
  await filesSettled();
  host.vgpuctl("adopt", "--all");
  const hook = (index, operation) => [
    `${host.root}/etc/libvirt/hooks/qemu.d/vgpuctl`,
    [`vm${index}`, operation, "begin", "-"],
  ];
  /** The script notes the types in the background. Here its shell waits for that, so that the time is counted. */
  const startedHook = (index) => ["sh", ["-c", 'trap wait EXIT; . "$0"', ...hook(index, "started").flat()]];
  const hasTypesNoted = (index) => fs.readFileSync(`${host.root}/run/libvirt/qemu/vm${index}.xml`).includes("T4-1Q");
  return { ...host, xmlOf, hook, startedHook, hasTypesNoted };
}

/** Runs a prepared VM as libvirt would, with a process that has its device open. */
export function launch(host, index) {
  const [pid, xml] = [4000 + index, host.xmlOf(index)];
  const uuid = /<address uuid=.([0-9a-f-]+)/.exec(xml)[1];
  const group = fs.readlinkSync(`${host.root}/sys/bus/mdev/devices/${uuid}/iommu_group`).split("/").at(-1);
  host.write(`/proc/${pid}/cmdline`, `qemu-system-x86_64\0-name\0guest=vm${index},debug-threads=on\0`);
  host.write(`/proc/${pid}/stat`, `${pid} (vm) S ${"0 ".repeat(16)}1 0 1 0\n`);
  fs.mkdirSync(`${host.root}/proc/${pid}/fd`);
  fs.symlinkSync(`/dev/vfio/${group}`, `${host.root}/proc/${pid}/fd/10`);
  host.write(`/run/libvirt/qemu/vm${index}.xml`, `<domstatus state='running' pid='${pid}'>${xml}</domstatus>`);
}

/** Ends what `launch` began. */
export function powerOff(host, index) {
  fs.rmSync(`${host.root}/proc/${4000 + index}`, { recursive: true });
  fs.rmSync(`${host.root}/run/libvirt/qemu/vm${index}.xml`);
}
