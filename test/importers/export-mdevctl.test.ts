import { expect, test } from "vitest";
import { reading } from "../../src/engine/observe/reading";
import { notInstalled } from "../../src/host/programs";
import { dryRun } from "../support/dry-run";
import { attached, installed } from "../support/libvirt";

test("export defines each mdev that fits, and uninstall names the VMs that are left without", async () => {
  const host = await installed("T4x2,L40S", {
    pool: { type: "T4-8Q", count: 2, attributes: { "nvidia/vgpu_params": "a=1" } },
    render: { type: "T4-16Q" },
    ml: { type: "L40S-4Q" },
  });
  await host.ok("apply");
  const [pooled] = await attached(host, "desk", "pool");
  const [first] = await attached(host, "first", "render");
  for (const [vm, profile] of Object.entries({ second: "render", trainer: "ml" })) await attached(host, vm, profile);
  expect((await host.json("uninstall", "--dry-run")).vms).toEqual(["desk", "first", "second", "trainer"]);
  expect((await dryRun(host, ["export mdevctl"])).stdout.match(/^\+/gm)).toHaveLength(3);

  const { exported, skipped } = await host.json("export", "mdevctl");
  expect(exported).toContainEqual(expect.objectContaining({ uuid: first, parent: "0000:3c:00.0" }));
  expect(skipped).toMatchObject([
    { owner: { name: "second" }, why: expect.stringContaining("no room") },
    { owner: { name: "trainer" }, why: "it is no mdev" },
  ]);
  expect(JSON.parse(await host.read(`/etc/mdevctl.d/0000:3b:00.0/${pooled}`))).toEqual({
    mdev_type: "nvidia-233",
    start: "auto",
    attrs: [{ "nvidia/vgpu_params": "a=1\n" }],
  });
  expect((await host.vgpuctl("uninstall")).stderr).toMatch(
    /after a reboot:\n {2}second\n {2}trainer\n.*export mdevctl/,
  );
});

test.each([
  ["export mdevctl", "uninstall"],
  ["uninstall", "export mdevctl"],
])("after %s and %s, a stopped on-demand VM starts without a reboot", async (first, second) => {
  const host = await installed();
  const [uuid] = await attached(host, "vm");
  await host.ok(...first.split(" "));
  await host.ok(...second.split(" "), "--dry-run");
  expect(await host.mdevs()).toEqual([]);
  expect((await host.vgpuctl(...second.split(" "))).stderr).toBe(`mdevctl has started ${uuid}, for "vm".\n`);
  expect(await host.start("vm")).toMatchObject({ status: 0 });
});

test("uninstall gives the command for a device that mdevctl does not start", async () => {
  const host = await installed();
  const [uuid] = await attached(host, "vm");
  await host.ok("export", "mdevctl");
  host.alter = (real) => ({ ...real, run: (program) => Promise.reject(notInstalled(program)) });
  expect(await host.vgpuctl("uninstall")).toMatchObject({
    status: 0,
    stderr: `mdevctl is not installed.\nBefore "vm" starts, run: mdevctl start --uuid ${uuid} --parent 0000:3b:00.0\n`,
  });
});

test("uninstall leaves no job to free the exported device of a VM that has just stopped", async () => {
  const host = await installed();
  await host.config({ grace: "1m" });
  const [uuid] = await attached(host, "vm");
  await host.start("vm");
  await host.stop("vm");
  await host.ok("export", "mdevctl");
  const jobs = async () => reading(await host.host(), ({ store }) => store!.jobs.all().map(({ kind }) => kind));
  expect(await jobs()).toContain("free");
  await host.ok("uninstall");
  expect(await jobs()).not.toContain("free");
  expect(await host.mdevs()).toEqual([uuid]);
});
