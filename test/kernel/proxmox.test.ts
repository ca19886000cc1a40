import { expect, test, vi } from "vitest";
import { T4_A, T4_B } from "../support/scenarios";
import { FLEX } from "../support/scheme-stories";
import { freshLab } from "./lab-rig";
import { proxmoxNode } from "./proxmox-node";

test("the sandboxed daemon starts a VM with a NIC and a VF after its drain is killed", async () => {
  const host = await proxmoxNode();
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
