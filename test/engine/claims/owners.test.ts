import { expect, test } from "vitest";
import { demoHost } from "../../support/sim";

test("a VM that takes a device after the plan was made keeps it", async () => {
  const host = await demoHost("T4");
  await host.apply({ p: { type: "T4-2Q", count: 2 } });
  const [taken] = await host.mdevs();
  host.intercept((file) => file.includes(taken) && host.qemu("late", taken));
  await host.profiles({ p: { type: "T4-2Q", count: 0 } });
  expect((await host.vgpuctl("apply")).status).toBe(4);
  expect(await host.list()).toMatchObject([{ uuid: taken, state: "active", owner: { name: "late" } }]);
});
