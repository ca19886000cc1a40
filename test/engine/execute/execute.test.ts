import { expect, test } from "vitest";
import { kernelError } from "../../../src/host/host";
import { tally, uuids } from "../../support/rig";
import { demoHost } from "../../support/sim";

test("a stuck GPU is waited for once, and the others do the work", async () => {
  const host = await demoHost("T4x3", { p: { type: "T4-4Q", count: 8 } });
  let waits = 0;
  host.intercept((file) => file.includes("3b:00.0") && Promise.reject((waits++, kernelError("ETIMEDOUT"))));
  expect(await host.vgpuctl("apply")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("did not answer in time"),
  });
  expect([waits, (await host.mdevs()).length]).toEqual([1, 7]);
  await host.ok("apply");
  expect(tally(await host.list(), "gpu")).toEqual({ "0000:3c:00.0": 4, "0000:3d:00.0": 4 });
});

test("when a GPU vanishes in the middle of a plan, another takes its share", async () => {
  const host = await demoHost("T4x2", { p: { type: "T4-4Q", count: 4 } });
  let writes = 0;
  host.intercept(async () => {
    if (++writes !== 3) return;
    for (const uuid of await host.mdevs()) host.machine.write(`/sys/bus/mdev/devices/${uuid}/remove`, "1");
    for (const folder of ["/sys/class/mdev_bus", "/sys/bus/pci/devices"]) await host.remove(`${folder}/0000:3b:00.0`);
  });
  await host.ok("apply");
  expect(tally(await host.list(), "gpu")).toEqual({ "0000:3c:00.0": 4 });
  expect(uuids(await host.list())).toEqual(await host.mdevs());
});
