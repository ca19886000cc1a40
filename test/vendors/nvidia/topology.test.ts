import { expect, test } from "vitest";
import { linkedGroups } from "../../../src/planner/placement/linked-groups";
import { parseCardList } from "../../../src/simulator/card-list";
import { ACTIVE_PARTITIONS } from "../../../src/simulator/fmpm";
import { configured } from "../../support/nvidia";
import { demoHost, type SimRig } from "../../support/sim";

const LINKED = { p: { type: "passthrough", placement: { together: "nvlink" } } };

function bindToVfio(host: SimRig, address: string) {
  host.machine.cardOf(address).bind(address, "vfio-pci");
}

test("in a mesh, a group is fully linked if it can be, and else connected", () => {
  const ring = new Map([..."abcd"].map((gpu, index) => [gpu, ["abcd"[(index + 1) % 4], "abcd"[(index + 3) % 4]]]));
  const groups = (count) => linkedGroups(new Map([...ring, ["e", []]]), count).map((group) => group.join(""));
  expect([groups(2), groups(3).length, groups(4), groups(5)]).toEqual([["ab", "ad", "bc", "cd"], 4, ["abcd"], []]);
});

test("on a DGX-1, four GPUs are one half, a pair is linked, and all eight can be had", async () => {
  const host = await demoHost(
    parseCardList("V100x8").map((card, inMesh) => ({ ...card, inMesh })),
    LINKED,
  );
  await host.config({ gpus: [{ match: "V100", passthrough: true }] });
  const places = async (...args) =>
    (await host.json("create", ...args)).map(({ gpu }) => parseInt(gpu.slice(5), 16) - 0x3b).sort();
  expect(await places("p", "--count", "8", "--dry-run")).toHaveLength(8);
  // This one is hidden from nvidia-smi before any link has been asked for.
  await host.ok("create", "--type", "passthrough", "--gpu", "3b:00.0");
  expect(await places("p", "--count", "4", "--dry-run")).toEqual([4, 5, 6, 7]);
  await host.ok("create", "--type", "passthrough", "--gpu", "40:00.0");
  // 1, 2 and 3 are linked, and 2 is to 6, but 6 is not to 1 or 3.
  expect((await host.vgpuctl("create", "p", "--count", "4")).status).toBe(3);
});

test("module ids are kept across boots, for GPUs that are on VFIO from the start", async () => {
  const host = await configured("HGX,T4", { passthrough: true }, LINKED);
  await host.ok("destroy", ...(await host.ok("create", "--type", "passthrough", "--gpu", "0f:00.0")));
  host.machine.boot();
  for (const { address, slot } of host.machine.cards) if (slot.module) bindToVfio(host, address);
  await host.ok("create", "--type", "passthrough", "--gpu", "c6:00.0");
  expect(host.machine.tree.list(ACTIVE_PARTITIONS)).toEqual(["7"]);
});

test("a GPU that nvidia-smi has never shown closes only its own partitions", async () => {
  const host = await configured("HGX", { passthrough: true }, LINKED);
  bindToVfio(host, "0000:c6:00.0");
  expect(await host.vgpuctl("create", "--type", "passthrough", "--gpu", "c6:00.0")).toMatchObject({
    status: 3,
    stderr: expect.stringContaining("never shown the GPU of NVLink module 1"),
  });
  await host.ok("create", "p", "--count", "4");
  expect(host.machine.tree.list(ACTIVE_PARTITIONS)).toEqual(["2"]);
});
