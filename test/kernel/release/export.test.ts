import { expect, test } from "vitest";
import { freshLab } from "../lab-rig";

const SOON = { timeout: 180_000, interval: 2000 };

test("after export mdevctl, uninstall and a power cycle, a pool VM starts under mdevctl alone", async () => {
  const host = await freshLab();
  await host.apply({ desk: { type: "T4-2Q", count: 1, attributes: { "nvidia/vgpu_params": "a=1" } } });
  await host.ok("install");
  await host.define("vm");
  const [uuid] = await host.ok("attach", "vm", "desk");
  await host.ok("export", "mdevctl");
  expect((await host.json("uninstall")).vms).toEqual([]);
  await host.sh("sync");

  await host.powerCycle();
  const attribute = `/sys/bus/mdev/devices/${uuid}/nvidia/vgpu_params`;
  await expect.poll(() => host.sh(`cat ${attribute}; true`), SOON).toBe("a=1");
  expect(await host.start("vm")).toMatchObject({ status: 0 });
  expect(await host.sh("ls /run | grep -c vgpuctl; true")).toBe("0");
});
