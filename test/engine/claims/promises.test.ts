import { expect, test } from "vitest";
import { attached, hook, installed } from "../../support/libvirt";
import { tally } from "../../support/rig";
import { demoHost } from "../../support/sim";

test("a card that a stopped VM names whole takes no vGPUs, and a refusal names the VM", async () => {
  const host = await demoHost("P4x2");
  await host.define("whole", "0000:3b:00.0");
  await host.apply({ desk: { type: "P4-4Q", count: 2 } });
  expect(tally(await host.list(), "gpu")).toEqual({ "0000:3c:00.0": 2 });
  expect(await host.json("gpus")).toMatchObject([{ status: "promised" }, { status: "ready" }]);
  expect(await host.vgpuctl("create", "--type", "P4-4Q")).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('is named whole by the VM "whole"'),
  });
});

test("doctor names the conflict where such a card has vGPUs already, and its fix works", async () => {
  const host = await demoHost("P4x2");
  await host.apply({ desk: { type: "P4-4Q", count: 1 } });
  await host.define("whole", "0000:3b:00.0");
  const said = async () => (await host.vgpuctl("doctor")).stdout;
  expect(await said()).toMatch(/"whole" names 0000:3b:00.0 .* whole, and it has 1 vGPU.*vgpuctl drain 0000:3b:00.0/s);
  await host.ok("drain", "0000:3b:00.0");
  expect(await said()).not.toContain('"whole" names');
});

test("a VM that names a card whole does not start while another runs on a vGPU of it", async () => {
  const host = await installed();
  await attached(host, "desk");
  await host.start("desk");
  await host.define("whole", "0000:3b:00.0");
  expect((await host.start("whole")).stderr).toMatch(/"whole" names 0000:3b:00.0 whole, and that is in use by desk/);

  await host.write("/var/lib/vgpuctl/state.db", "damaged".repeat(1000));
  expect((await host.start("whole")).stderr).toMatch(/whole, and that is in use by desk/);
  host.guests.stop("desk");
  expect(hook(host, "whole", "prepare").status).toBe(0);
});
