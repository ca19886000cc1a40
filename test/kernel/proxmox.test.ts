import { build } from "rolldown";
import { expect, onTestFinished, test, vi } from "vitest";
import { configFile, takingTurns } from "../support/proxmox";
import { T4_A, T4_B } from "../support/scenarios";
import { freshLab, LabRig } from "./lab-rig";

const L40S = "0000:83:00.0";
const FLEX = "0000:3e:00.0";
const PROGRAMS = "/usr/local/lib/proxmox-programs.cjs";

const INSTALL = `
  for program in qm pvesh; do printf '#!/bin/sh\\nexec node ${PROGRAMS} %s "$@"\\n' $program >/usr/sbin/$program; done
  cat >/usr/sbin/pvesm && chmod +x /usr/sbin/qm /usr/sbin/pvesh /usr/sbin/pvesm && node ${PROGRAMS} install`;
// In shell, since Node takes seconds to start in the lab.
const PVESM = `#!/bin/sh
if [ "$1" = path ]; then echo "/var/lib/vz/\${2#local:}"; else echo "local dir active"; fi
`;
const REMOVE = `
  for file in /run/qemu-server/*.pid; do [ ! -e "$file" ] || qm stop "$(basename "$file" .pid)"; done
  vgpuctl uninstall
  rm -rf /etc/pve /var/lib/vz /run/qemu-server /usr/sbin/qm /usr/sbin/pvesh /usr/sbin/pvesm ${PROGRAMS}`;

class ProxmoxLab extends LabRig {
  private readonly ids = { one: 100, two: 101, three: 102 };

  define(name: string, settings = "") {
    return this.write(configFile(this.ids[name]), `name: ${name}\n${settings}`);
  }

  start(name: string) {
    return this.try(`timeout 200 qm start ${this.ids[name]}`);
  }

  async stop(name: string) {
    await this.sh(`timeout 200 qm stop ${this.ids[name]}`);
  }
}

async function node() {
  await freshLab();
  const host = new ProxmoxLab();
  onTestFinished(async () => void (await host.try(REMOVE)), 120_000);
  const { output } = await build({
    input: "test/kernel/proxmox-programs.ts",
    platform: "node",
    write: false,
    output: { format: "cjs", strict: true, codeSplitting: false },
  });
  await host.write(PROGRAMS, output[0].code);
  await host.sh(INSTALL, PVESM);
  await host.enableVfs(L40S);
  await host.ok("install");
  return host;
}

takingTurns(node, [
  ["T4-8Q", T4_A],
  ["L40S-24Q", L40S],
]);

test("the sandboxed daemon starts a VM with a NIC and a VF after its drain is killed", async () => {
  const host = await node();
  await host.profiles({ desk: { type: "T4-4Q", placement: { gpus: [T4_A, T4_B] } }, media: { type: "vf" } });
  await host.config({ gpus: [{ match: FLEX, vfs: 2 }] });
  await host.ok("apply");
  await host.define("one", "net0: e1000,bridge=vmbr0\n");
  for (const profile of ["desk", "media"]) await host.ok("attach", "one", profile);
  await host.sh("modprobe tun && udevadm settle && timeout 200 qm start 100");

  await host.sh(`systemctl is-active vgpuctl && qemu=$(cat /run/qemu-server/100.pid) || exit
    vgpuctl drain ${T4_A} --restart-vms >/tmp/drain 2>&1 &
    while [ -e /proc/$qemu ] && [ -e /proc/$! ]; do sleep 0.1; done; kill -9 $!`);
  const opened = async () => (await host.list()).flatMap(({ gpu, owners }) => (owners[0].pid ? gpu : [])).sort();
  await vi.waitFor(async () => expect(await opened()).toEqual([T4_B, FLEX]), { timeout: 400_000, interval: 10_000 });
  await host.sh("test -e /sys/class/net/tap100i0");
  expect(await host.sh("cat /proc/$(cat /run/qemu-server/100.pid)/cgroup")).toMatch(/system\.slice\/run-.*\.service/);
});

test("after our vfs, the kernel lets Proxmox bind one of Intel's VFs in its own way", async () => {
  const host = await freshLab();
  await host.config({ gpus: [{ match: FLEX, vfs: 2 }] });
  await host.ok("apply");
  const vf = `/sys/bus/pci/devices/${FLEX}/virtfn0`;
  expect(await host.linkName(`${vf}/driver`)).toBeNull();
  await host.sh(`modprobe vfio-pci && cd /sys/bus/pci/drivers/vfio-pci && id="$(cat ${vf}/vendor) $(cat ${vf}/device)"
    echo "$id" >new_id; [ -e ${vf}/driver ] || basename "$(readlink ${vf})" >bind; echo "$id" >remove_id`);
  expect(await host.linkName(`${vf}/driver`)).toBe("vfio-pci");
});
