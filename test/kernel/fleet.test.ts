import { expect, test, vi } from "vitest";
import { T4_A, T4_B } from "../support/scenarios";
import { freshLab } from "./lab-rig";

const CLONES = ["desk-1", "desk-2", "desk-3"];
const PATIENCE = { timeout: 180_000, interval: 2000 };

test("three clones of a template start on devices of their own, and set takes one from 2Q to 4Q", async () => {
  const host = await freshLab();
  await host.profiles({
    small: { type: "T4-2Q", placement: { gpus: T4_A }, vms: "template" },
    large: { type: "T4-4Q", placement: { gpus: T4_B } },
  });
  await host.sh("virsh list && vgpuctl install");
  const hostdevOf = (vm: string) => host.sh(`virsh dumpxml --inactive ${vm} | sed -n '/<hostdev/,/<.hostdev/p'`);
  const uuidOf = async (vm: string) => /uuid='([^']*)'/.exec(await hostdevOf(vm))?.[1];

  await host.define("template");
  await vi.waitFor(async () => expect(await uuidOf("template")).toBeDefined(), PATIENCE);
  const own = await uuidOf("template");
  for (const vm of CLONES)
    await host.sh(`virt-clone --connect qemu:///system --original template --name ${vm} --auto-clone`);
  for (const vm of CLONES) {
    const { status, stderr } = await host.start(vm);
    if (status === 0) continue;
    expect(stderr).toContain("Try again");
    await vi.waitFor(async () => expect(await uuidOf(vm)).not.toBe(own), PATIENCE);
    expect(await host.start(vm)).toMatchObject({ status: 0 });
  }
  const uuids = await Promise.all(CLONES.map(uuidOf));
  expect(await host.mdevs()).toEqual(uuids.toSorted());
  expect(uuids).not.toContain(own);
  expect(await uuidOf("template")).toBe(own);

  const before = await hostdevOf("desk-1");
  expect(before).toContain("<address type='pci'");
  const { changed, uuids: larger } = await host.json("set", "desk-1", "large");
  expect(changed).toBe(true);
  expect(await hostdevOf("desk-1")).toBe(before.replace(uuids[0]!, larger[0]));
  expect(await host.json("set", "desk-1", "large")).toMatchObject({ changed: false, uuids: larger, changes: [] });
  await host.stop("desk-1");
  expect(await host.start("desk-1")).toMatchObject({ status: 0 });
  expect(await host.list("--owner", "desk-1")).toMatchObject([{ typeName: "GRID T4-4Q", state: "active" }]);
});

test("libvirt takes display and ramfb on an mdev and on a VF, which keeps the mdev's guest address", async () => {
  const host = await freshLab();
  await host.config({ gpus: [{ match: "L40S", vfs: "all" }] });
  const shown = { display: true, ramfb: true };
  await host.apply({ mdev: { type: "T4-2Q", ...shown }, vf: { type: "L40S-12Q", ...shown } });
  await host.sh(`PC=1 domain-xml vm | sed "s|</devices>|<graphics type='vnc'/>&|" | virsh define /dev/stdin`);
  const guestAddresses = [];
  for (const [profile, type] of [
    ["mdev", "mdev"],
    ["vf", "pci"],
  ]) {
    await host.ok("set", "vm", profile);
    const hostdev = await host.sh("virsh dumpxml vm | sed -n '/<hostdev/,/<.hostdev/p'");
    expect(hostdev).toMatch(new RegExp(`type='${type}'.* display='on' ramfb='on'`));
    guestAddresses.push(/<address type='pci'.*/.exec(hostdev)![0]);
    expect((await host.json("set", "vm", profile)).changed).toBe(false);
  }
  expect(guestAddresses[1]).toBe(guestAddresses[0]);
});
