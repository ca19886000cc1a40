import fc from "fast-check";
import { expect, test } from "vitest";
import { kernelError } from "../../../src/host/host";
import { asPlanned } from "../../support/dry-run";
import { configured, FIRST, instances, migByHand, smiCalls } from "../../support/nvidia";
import { uuids } from "../../support/rig";
import { demoHost, type SimRig } from "../../support/sim";

const idsOf = (host: SimRig) => host.machine.instances(host.machine.cardOf(FIRST)).map((vgpu) => vgpu.gpu_instance_id);

test("vGPUs of one size share an instance, which ends with the last of them", async () => {
  const host = await configured("RTXPRO6000", { mig: true });
  expect(await host.free(FIRST)).toMatchObject({ "DC-1-4Q": 24, "DC-2-12Q": 8, "DC-4-96Q": 1 });
  const [first, ...rest] = await host.ok("create", "--type", "DC-1-4Q", "--count", "3");
  const calls = smiCalls(host);
  rest.push(...(await host.ok("create", "--type", "DC-1-4A")));
  expect(await host.free(FIRST)).toMatchObject({ "DC-1-4Q": 20, "DC-1-8Q": 9, "DC-2-48Q": 1, "DC-4-96Q": 0 });
  await host.ok("destroy", first);
  expect([host.machine.cardOf(FIRST).state.instances, calls]).toMatchObject([[{ profile: 47, compute: true }], []]);
  await host.ok("destroy", ...rest);
  expect(instances(host)).toEqual([]);
});

test("apply fills a card with several sizes, plans as it does, and brings them back after a reboot", async () => {
  const host = await configured("RTXPRO6000", { mig: true });
  await host.apply({ a: { type: "DC-1-8Q", count: 7 } });
  await host.profiles({
    a: { type: "DC-1-8Q", count: 3 },
    b: { type: "DC-1-12Q", count: 2 },
    c: { type: "DC-2-24Q", count: 2 },
  });
  expect(await asPlanned(host, "apply")).toMatchObject({ status: 0 });
  expect(Object.values(await host.free(FIRST)).filter(Boolean)).toEqual([]);
  const before = uuids(await host.list());
  host.machine.boot();
  await host.ok("apply");
  expect([uuids(await host.list()), idsOf(host).length, instances(host).length]).toEqual([before, 7, 3]);
});

test.each([true, false])("the driver's choice of instance is read (it can be changed: %s)", async (settable) => {
  const host = await demoHost("RTXPRO6000");
  await migByHand(host, "47:0", "47:3");
  const [large] = await host.ok("create", "--type", "DC-1-24Q");
  await host.ok("create", "--type", "DC-1-4Q");
  await host.ok("destroy", large);
  host.intercept((file) => !settable && file.endsWith("gpu_instance_id") && Promise.reject(kernelError("EACCES")));
  await host.ok("create", "--type", "DC-1-4Q");
  expect(idsOf(host).sort()).toEqual(settable ? [4, 4] : [3, 4]);
  expect(await host.free(FIRST)).toMatchObject({ "DC-1-4Q": 10, "DC-1-24Q": Number(settable) });
});

test("a type whose instance profile has no placements closes only itself", async () => {
  const host = await demoHost("RTXPRO6000");
  await host.config({ gpus: [{ match: "RTX PRO 6000", mig: true }] });
  host.alter = (real) => ({
    ...real,
    async run(program, args, options) {
      const result = await real.run(program, args, options);
      return { ...result, stdout: result.stdout.replace(/(Instance Profile ID +: )47/, "$119") };
    },
  });
  await host.ok("apply");
  expect((await host.vgpuctl("create", "--type", "DC-1-2Q")).stderr).toContain("GPU instance profile 19");
  await host.ok("create", "--type", "DC-1-4Q");
});

test("exactly as many can be created as free says", async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(fc.nat(30), { minLength: 2, maxLength: 4 }), fc.nat(30), async (picks, last) => {
      const host = await configured("RTXPRO6000", { mig: true });
      const types = (await host.json("gpus"))[0].types.filter(({ max }) => max <= 12);
      for (const pick of picks)
        expect([0, 3]).toContain((await host.vgpuctl("create", "--type", types[pick % types.length].id)).status);
      const { id, name } = types[last % types.length];
      const free = (await host.free(FIRST))[name.split(" ").at(-1)];
      if (free > 0) await host.ok("create", "--type", id, "--count", String(free));
      const card = host.machine.cardOf(FIRST);
      expect(new Set(idsOf(host)).size).toBe(card.state.instances.length);
      expect((await host.vgpuctl("create", "--type", id)).status).toBe(3);
    }),
    { seed: 3, numRuns: 3 },
  );
});
