import { expect, test } from "vitest";
import { parseCardList } from "../../../src/simulator/card-list";
import { asPlanned } from "../../support/dry-run";
import { configured, FIRST, instances, migByHand, smi, smiCalls } from "../../support/nvidia";
import { tally, uuids } from "../../support/rig";
import { demoHost } from "../../support/sim";

test.each(["sriov-mdev", "vendor-vfio"])(
  "under %s, instances made by hand are used, and outlast their vGPUs",
  async (scheme) => {
    const host = await demoHost([{ ...parseCardList("A100")[0], scheme }]);
    await migByHand(host, "9:0", "19:4", "19:5");
    expect(await host.free(FIRST)).toMatchObject({ "A100-1-5C": 2, "A100-2-10C": 0, "A100-3-20C": 1 });
    expect(await host.json("gpus")).toMatchObject([{ memoryMiB: 40960 }]);
    await host.profiles({ big: { memory: "8G", count: 1 }, small: { type: "A100-1-5C", count: 3 } });
    expect(await asPlanned(host, "apply")).toMatchObject({ status: 3, actions: ["create", "create", "create"] });
    expect(tally(await host.list(), "typeName")).toEqual({ "GRID A100-3-20C": 1, "GRID A100-1-5C": 2 });

    const calls = smiCalls(host);
    await host.ok("destroy", ...uuids(await host.list()));
    await host.ok("create", "--type", "A100-1-5C");
    expect([instances(host), calls]).toEqual([["19@4", "19@5", "9@0"], []]);
  },
);

test("with mig: true they are filled first, and more are made beside them", async () => {
  const host = await configured("A100", { mig: true });
  await smi(host, "mig", "-cgi", "14:0", "-C");
  await host.profiles({ p: { type: "A100-2-10C", count: 1 } });
  expect(await asPlanned(host, "apply")).toMatchObject({ status: 0, actions: ["create"] });
  expect(instances(host)).toEqual(["14@0"]);
  await host.apply({ p: { type: "A100-2-10C", count: 3 } });
  expect((await host.vgpuctl("create", "--type", "A100-7-40C")).stderr).toContain("that vgpuctl did not make");
  await host.apply({ p: { type: "A100-2-10C", count: 0 } });
  expect(instances(host)).toEqual(["14@0"]);
});

test.each([{ mig: false }, { vfs: 0 }])("%j does not wipe them", async (settings) => {
  const host = await demoHost("A100");
  await migByHand(host, "9:0");
  await host.config({ gpus: [{ match: "A100", ...settings }] });
  expect(await asPlanned(host, "apply")).toMatchObject({ status: 4, stderr: expect.stringContaining("did not make") });
  expect(instances(host)).toEqual(["9@0"]);
});

test("nor does passing the card through", async () => {
  const host = await configured("A100", { passthrough: true });
  await migByHand(host, "9:0");
  expect((await host.vgpuctl("create", "--type", "passthrough")).status).toBe(3);
  expect(instances(host)).toEqual(["9@0"]);
});

test("an instance that takes the place of one of ours is not ours", async () => {
  const host = await configured("A100", { mig: true });
  const [uuid] = await host.ok("create", "--type", "A100-4-20C");
  host.machine.write(`/sys/bus/mdev/devices/${uuid}/remove`, "1");
  for (const flag of ["-dci", "-dgi"]) await smi(host, "mig", "-gi", "13", flag);
  await smi(host, "mig", "-cgi", "9:0", "-C");
  await host.ok("destroy", uuid);
  expect(instances(host)).toEqual(["9@0"]);
});

test.each(["L40S", "A40"])("a %s is read in mixed-size mode, and out of it, whoever switched it", async (model) => {
  const host = await configured(model, {});
  await smi(host, "vgpu", "-shm", "1");
  await host.profiles({ a: { type: `${model}-4Q`, count: 4 }, b: { type: `${model}-24Q`, count: 1 } });
  expect(await asPlanned(host, "apply")).toMatchObject({ status: 0, steps: { length: 5 } });
  expect(await host.free(FIRST)).toMatchObject({ [`${model}-4Q`]: 0 });

  await host.ok("destroy", ...uuids(await host.list()));
  await smi(host, "vgpu", "-shm", "0");
  await host.ok("create", "--type", `${model}-4Q`);
  expect(await host.free(FIRST)).toMatchObject({ [`${model}-4Q`]: 11, [`${model}-24Q`]: 0 });
});

test("an answer that is not understood is quoted, is not asked for again, and leaves the listed types in use", async () => {
  const host = await demoHost("A100");
  await migByHand(host, "9:0");
  let asked = 0;
  host.alter = (real) => ({
    ...real,
    run: async (program, args, options) =>
      args.includes("-lgipp")
        ? (asked++, { status: 0, stdout: "Try later", stderr: "" })
        : real.run(program, args, options),
  });
  await host.ok("create", "--type", "A100-3-20C");
  expect((await host.vgpuctl("create", "--type", "A100-1-5C")).stderr).toMatch(/-lgipp .*Try later/);
  expect(asked).toBe(1);
});
