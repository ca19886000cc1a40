import { expect, test } from "vitest";
import { parseCardList } from "../../src/simulator/card-list";
import { addVendorCard, bareHost } from "../support/hand-built";
import { FIRST } from "../support/nvidia";
import { tally } from "../support/rig";
import { demoHost } from "../support/sim";

test.each(["sriov-mdev", "vendor-vfio"])("under %s, memory never picks a MIG type with MIG off", async (scheme) => {
  const host = await demoHost(parseCardList("A100x2").map((card) => ({ ...card, scheme })));
  await host.apply({ ml: { memory: "5G", count: 2 } });
  expect((await host.json("plan")).changes).toEqual([]);
  await host.ok("create", "ml");
  expect(tally(await host.list(), "typeName")).toEqual({ "GRID A100-5C": 3 });
  expect(await host.vgpuctl("create", "--type", "A100-1-5C")).toMatchObject({
    status: 3,
    stderr: expect.stringContaining("mig: true"),
  });
});

test("without nvidia-smi, MIG instances that were made by hand are used as the driver lists them", async () => {
  const host = await bareHost({ slice: { type: "H100-1-10C", count: 7 } });
  addVendorCard(host, "41", "10de:2331", { 811: "NVIDIA H100-1-10C" });
  expect((await host.json("plan")).changes).toHaveLength(7);
  expect(await host.json("gpus")).toMatchObject([{ memoryMiB: null }]);
});

test("they may be of several sizes, and one that is full is not offered", async () => {
  const host = await bareHost();
  const gpu = addVendorCard(host, "41", "10de:2331", { 811: "NVIDIA H100-1-10C", 812: "NVIDIA H100-2-20C" }, [812]);
  expect(await host.free(gpu)).toEqual({ "H100-1-10C": 5, "H100-2-20C": 2 });
  await host.ok("adopt", "--all");
  await host.write("/sys/bus/pci/devices/0000:41:01.1/nvidia/creatable_vgpu_types", "811 : NVIDIA H100-1-10C\n");
  expect(await host.free(gpu)).toEqual({ "H100-1-10C": 5, "H100-2-20C": 0 });
});

test("sizes that are mixed never add up to more than the card", async () => {
  const host = await demoHost("L40S");
  host.alter = (real) => ({ ...real, run: (_program, args) => real.run("missing", args) });
  const card = host.machine.cardOf(FIRST);
  card.state = { ...card.state, mixed: true };
  await host.ok("create", "--type", "L40S-24Q");
  expect(await host.free(FIRST)).toMatchObject({ "L40S-12Q": 2, "L40S-6Q": 4, "L40S-48Q": 0 });
});

test("types that a fresh VF calls pci-NNN are the ones that are nvidia-NNN otherwise", async () => {
  const host = await demoHost("A10");
  await host.apply({ desk: { type: "A10-8Q", count: 2 } });
  const before = await host.list();
  host.machine.boot([{ ...parseCardList("A10")[0], typePrefix: "pci" }]);
  await host.enableVfs(FIRST);
  expect(tally((await host.json("apply")).changes, "action")).toEqual({ restore: 2 });
  expect(await host.list()).toEqual(before);
  await host.ok("create", "--type", before[0].type.replace("nvidia", "pci"));
});
