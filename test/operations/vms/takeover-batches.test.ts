import { expect, test } from "vitest";
import { proxmoxHost } from "../../support/proxmox";
import { tally } from "../../support/rig";

test("running Proxmox VMs that have vGPUs of their own do not take a pool beyond its count", async () => {
  const host = await proxmoxHost("T4");
  for (const vm of ["vm-a", "vm-b", "vm-c"]) {
    await host.configure(vm, "hostpci0: 0000:3b:00.0,mdev=nvidia-232\n");
    await host.started(vm);
  }
  await host.profiles({ desk: { type: "T4-4Q", count: 2, vms: ["vm-*"] } });
  const { status, stderr } = await host.vgpuctl("apply");
  expect(tally(await host.list(), "lifetime")).toEqual({ pool: 2, foreign: 1 });
  expect([status, stderr]).toEqual([3, expect.stringContaining("vm-c")]);
});
