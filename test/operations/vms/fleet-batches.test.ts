import { expect, onTestFinished, test, vi } from "vitest";
import { Engine } from "../../../src/engine/engine";
import { installed } from "../../support/libvirt";

const names = (count: number) => Array.from({ length: count }, (_, index) => `vm-${String(index).padStart(2, "0")}`);

test("a pool that is too small for many new VMs serves as many as it can, each with its own device", async () => {
  const host = await installed("T4x2", { desk: { type: "T4-2Q", count: 13, vms: ["vm-*"] } });
  for (const name of names(15)) await host.define(name);
  expect(await host.vgpuctl("apply")).toMatchObject({ status: 3, stderr: expect.stringMatching(/vm-13.*vm-14/s) });
  const owners = (await host.list()).map(({ owners }) => owners.map(({ name }) => name).join());
  expect(owners.sort()).toEqual(names(13));
});

test("while new VMs are being given VFs, the room that they will need is free for a start", async () => {
  const host = await installed("L40S", { cad: { type: "L40S-24Q", vms: ["vm-*"] } });
  for (const name of names(3)) await host.define(name);
  const free: number[] = [];
  const { executeOnVm } = Engine.prototype;
  vi.spyOn(Engine.prototype, "executeOnVm").mockImplementation(async function (...step) {
    free.push((await host.json("gpus"))[0].types.find(({ name }) => name.endsWith("L40S-24Q")).free);
    return executeOnVm.apply(this, step);
  });
  onTestFinished(() => void vi.restoreAllMocks());
  await host.ok("apply");
  expect(free).toEqual([2, 2, 2]);
});
